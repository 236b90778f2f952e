//! Learning the recipe of a table from its leading rows.

use std::sync::Arc;

use memchr::memmem::Finder;
use oarlock_core::{Result, error};

use super::numbers::{EDGES_MAX, count_kind, learned_kind};
use super::survey::{Survey, Verdict};
use super::{Cells, Sheet, Splitter};
use crate::cause::{Cause, listed};
use crate::file::{File, Visit};
use crate::limits::{COLUMNS_MAX, SAMPLE_BYTES_MAX, SAMPLE_ROWS};
use crate::names::{Names, folded};
use crate::number::Decimal;
use crate::recipe::{Feature, Kind, Recipe};
use crate::text::Lines;
use crate::typed::{Column, Records, Table, TypedCells};
use crate::{Format, Options};

/// Very wide tables get a shorter sample.
const SAMPLE_CELLS_MAX: usize = 8 << 20;

/// Completes `recipe` with the columns that it does not know yet, and marks those that the data lacks.
pub(crate) fn learn(files: &[File], recipe: &mut Recipe, options: &Options, notes: &mut Vec<String>) -> Result<()> {
    let as_dense = options.dense_numbers || recipe.features.iter().any(|f| matches!(f.kind, Kind::Scaled { .. }));
    // The header is known by the names that the job mentions, and lists are kept out of the search for a decimal mark.
    let mut hints = recipe.clone();
    let lists = options.list.iter().map(|(name, _)| Feature { is_list: true, ..Feature::new(name, Kind::Text) });
    hints.features.extend(lists);
    let mut sample = None;
    for file in files.iter().filter(|file| !file.is_empty()) {
        let Some((columns, rows)) = open(file, &hints, options)? else { continue };
        // A later file, or a single row, may be too short to show that `5.500` is in the thousands.
        if matches!(&rows, Rows::Text(_, sheet) if sheet.decimal == Decimal::Comma) && recipe.decimal.is_none() {
            (recipe.decimal, hints.decimal) = (Some(','), Some(','));
        }
        let sample = match &mut sample {
            Some(sample) => sample,
            None => {
                let candidates = choose_columns(&columns, recipe, options, as_dense, notes).map_err(|cause| {
                    let hint = "; --no-header, --header-line and --separator say how the file is written";
                    let is_text = matches!(rows, Rows::Text(..)) && cause.contains("label");
                    error!(Input, "{}: {cause}{}", file.name, if is_text { hint } else { "" })
                })?;
                hints.columns.clone_from(&recipe.columns);
                let rows_left = SAMPLE_ROWS.min(SAMPLE_CELLS_MAX / columns.len().max(1));
                sample.insert(Sample { candidates, rows_left, bytes_left: SAMPLE_BYTES_MAX })
            }
        };
        if sample.candidates.iter().all(|candidate| candidate.kind.is_some()) {
            break;
        }
        sample.add(file, &columns, rows)?;
        if sample.rows_left == 0 {
            break;
        }
    }
    let Some(sample) = sample else { return Err(crate::reader::no_rows(files)) };
    let (mut unmarked, mut mixed, mut empty) = (Vec::new(), Vec::new(), Vec::new());
    for mut candidate in sample.candidates {
        let (name, survey) = (&candidate.feature.name, std::mem::take(&mut candidate.survey));
        candidate.feature.kind = match candidate.kind {
            Some(kind) => kind,
            None if candidate.feature.is_list && (candidate.is_numeric || survey.has_fractions()) => {
                vector(name, survey)?
            }
            None if candidate.feature.is_list => Kind::Text,
            None => match if candidate.is_numeric { Verdict::Quantity } else { survey.verdict(name) } {
                Verdict::Quantity => learned_kind(survey.numbers, as_dense, sample.rows_left == 0),
                Verdict::Unmarked if survey.distinct_numbers() > EDGES_MAX => noted(&mut unmarked, name),
                Verdict::Category if survey.is_rich_in_fractions() => noted(&mut mixed, name),
                Verdict::Empty => noted(&mut empty, name),
                Verdict::Unmarked | Verdict::Category => Kind::Text,
            },
        };
        recipe.features.push(candidate.feature);
    }
    if !unmarked.is_empty() {
        notes.push(format!("whole numbers are read as ids in {}; name quantities with --numeric", listed(unmarked)));
    }
    if !mixed.is_empty() {
        notes.push(format!("fractions are read as categories in {}; see --numeric and --categorical", listed(mixed)));
    }
    if !empty.is_empty() {
        notes.push(format!("the leading rows hold nothing in {}, read as categorical; see --numeric", listed(empty)));
    }
    note_idle_options(recipe, options, notes);
    Ok(())
}

fn note_idle_options(recipe: &Recipe, options: &Options, notes: &mut Vec<String>) {
    let kinds = || recipe.features.iter().map(|feature| &feature.kind);
    if options.padding_key.is_some() && !kinds().any(|kind| *kind == Kind::Key) {
        notes.push("--padding-key changes nothing, as no column holds ready keys; name those with --keys".into());
    }
    if options.dense_numbers && !kinds().any(|kind| matches!(kind, Kind::Scaled { .. })) {
        notes.push("no column is read as a dense number; name quantities with --numeric".into());
    }
    let targets = recipe.labels.iter().map(|label| (&label.name, "label"));
    for (name, use_) in targets.chain(recipe.weight.iter().map(|name| (name, "weight"))) {
        if options.ignore.iter().any(|ignored| folded(ignored) == folded(name)) {
            notes.push(format!("--ignore {name} changes nothing, as that column is the {use_}"));
        }
    }
}

fn noted(names: &mut Vec<String>, name: &str) -> Kind {
    names.push(name.into());
    Kind::Text
}

/// A list of numbers is a vector, whose width is the commonest one.
fn vector(name: &str, mut survey: Survey) -> Result<Kind> {
    survey.widths.sort_unstable();
    match survey.widths.chunk_by(|a, b| a == b).max_by_key(|run| run.len()) {
        Some(run) if 2 * run.len() > survey.widths.len() => Ok(Kind::Vector { width: run[0] }),
        _ => Err(error!(Input, "the lists of numbers in `{name}` have no fixed length; use --categorical or --ignore")),
    }
}

/// A column that becomes a feature.
struct Candidate {
    feature: Feature,
    /// Its kind, if that is settled without looking at its cells.
    kind: Option<Kind>,
    is_numeric: bool,
    separator: Option<Finder<'static>>,
    survey: Survey,
}

struct Sample {
    candidates: Vec<Candidate>,
    rows_left: usize,
    bytes_left: usize,
}

enum Rows {
    Text(Box<Lines>, Sheet),
    Typed(Arc<dyn Table>),
}

fn open(file: &File, hints: &Recipe, options: &Options) -> Result<Option<(Vec<Column>, Rows)>> {
    if file.format == Format::Parquet {
        let table = file.table()?;
        return Ok(Some((table.columns().into(), Rows::Typed(table))));
    }
    let mut lines = file.lines(Visit::Look, &Arc::default())?;
    Ok(Sheet::open(&file.name, &mut lines, hints, options, &mut Vec::new())?
        .map(|sheet| (sheet.names.iter().map(Column::single).collect(), Rows::Text(Box::new(lines), sheet))))
}

/// Finds the labels among `columns`, and gives the columns that are left to become features.
fn choose_columns(
    columns: &[Column],
    recipe: &mut Recipe,
    options: &Options,
    as_dense: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<Candidate>, Cause> {
    if columns.len() > COLUMNS_MAX {
        return Err(format!("it has more columns than the limit of {COLUMNS_MAX}"));
    }
    let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
    let places = Names::new(&names, "column");
    recipe.find_label(&names, &places, options)?;
    let mut is_taken: Vec<_> = names.iter().map(|name| name.is_empty() || is_frame_index(name)).collect();
    if is_taken.contains(&true) {
        notes.push("a column without a name, such as the index of a data frame, is left out".into());
    }
    for label in &recipe.labels {
        is_taken[places.require(&label.name, "the label")?] = true;
    }
    if let Some(name) = &recipe.weight {
        is_taken[places.require(name, "--weight")?] = true;
    }
    let declared = Declared::new(&places, options)?;
    recipe.ignored.iter().flat_map(|name| places.every(name)).for_each(|column| is_taken[column] = true);
    for feature in &mut recipe.features {
        let column = places.find(&feature.name)?;
        feature.is_dropped = column.is_none_or(|column| std::mem::replace(&mut is_taken[column], true));
    }
    let mut candidates = Vec::new();
    for (place, column) in columns.iter().enumerate().filter(|&(place, _)| !is_taken[place]) {
        places.find(&column.name)?;
        let list_separator = options.list.iter().find(|(name, _)| places.find(name) == Ok(Some(place)));
        let list_separator = list_separator.map(|(_, separator)| separator.clone());
        let is_list = column.is_list || list_separator.is_some();
        let (is_numeric, is_criteo) = (declared.numeric.contains(&place), recipe.format == Format::Criteo && !is_list);
        let kind = match criteo_letter(&column.name) {
            _ if declared.categorical.contains(&place) => Some(Kind::Text),
            _ if declared.keys.contains(&place) => Some(Kind::Key),
            Some('i') if is_criteo => Some(count_kind(as_dense)),
            Some('c') if is_criteo && !is_numeric => Some(Kind::Text),
            _ => None,
        };
        // Tables that are made from Criteo's logs keep its names for the counts.
        let is_numeric = is_numeric || (names.len() >= 40 && criteo_letter(&column.name) == Some('i'));
        let separator = list_separator.as_ref().map(|text| Finder::new(text).into_owned());
        let feature = Feature { is_list, list_separator, ..Feature::new(&column.name, Kind::Text) };
        candidates.push(Candidate { feature, kind, is_numeric, separator, survey: Survey::default() });
    }
    recipe.columns = names;
    Ok(candidates)
}

/// What pandas calls an index that has no name, in Parquet and in a CSV that it has read and written again.
fn is_frame_index(name: &str) -> bool {
    name.starts_with("__index_level_") || name == "Unnamed: 0"
}

/// The letter of a name like `I3` or `C26`.
fn criteo_letter(name: &str) -> Option<char> {
    let name = folded(name);
    let mut letters = name.chars();
    letters.next().filter(|_| letters.as_str().parse::<u8>().is_ok())
}

/// The columns whose kind the user gave.
struct Declared {
    numeric: Vec<usize>,
    categorical: Vec<usize>,
    keys: Vec<usize>,
}

impl Declared {
    fn new(places: &Names, options: &Options) -> Result<Self, Cause> {
        let find =
            |names: &[String], flag| names.iter().map(|name| places.require(name, flag)).collect::<Result<_, _>>();
        for name in options.ignore.iter().filter(|name| places.similar(name).is_empty()) {
            places.require(name, "--ignore")?;
        }
        for (name, _) in &options.list {
            places.require(name, "--list")?;
        }
        Ok(Self {
            numeric: find(&options.numeric, "--numeric")?,
            categorical: find(&options.categorical, "--categorical")?,
            keys: find(&options.keys, "--keys")?,
        })
    }
}

impl Sample {
    fn add(&mut self, file: &File, columns: &[Column], rows: Rows) -> Result<()> {
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        let places = Names::new(&names, "column");
        let mut wanted = Vec::new();
        for (index, candidate) in self.candidates.iter().enumerate().filter(|(_, candidate)| candidate.kind.is_none()) {
            let column = places.require(&candidate.feature.name, "a feature that the first file has");
            wanted.push((index, column.map_err(|cause| error!(Input, "{}: {cause}", file.name))?));
        }
        match rows {
            Rows::Text(mut lines, sheet) => {
                let mut splitter = Splitter::default();
                while self.rows_left > 0
                    && let Some(run) = lines.take(1)?
                {
                    for (row, _) in run.rows() {
                        if let Ok(mut cells) = sheet.split(row, 0, &mut splitter) {
                            self.add_row(&wanted, &mut cells, sheet.decimal);
                        }
                        self.bytes_left = self.bytes_left.saturating_sub(row.len());
                        self.rows_left = if self.bytes_left == 0 { 0 } else { self.rows_left - 1 };
                    }
                }
            }
            Rows::Typed(table) => {
                let columns: Vec<_> = wanted.iter().map(|&(_, column)| column).collect();
                wanted.iter_mut().enumerate().for_each(|(place, (_, column))| *column = place);
                let (mut records, mut text) = (Records::open(file.name.clone(), &*table, &columns, 0)?, Vec::new());
                while self.rows_left > 0
                    && let Some(slice) = records.take(self.rows_left)?
                {
                    self.rows_left -= slice.rows.len();
                    for row in slice.rows.clone() {
                        self.add_row(&wanted, &mut TypedCells::new(&*slice.batch, row, &mut text), Decimal::Unknown);
                    }
                }
            }
        }
        Ok(())
    }

    fn add_row(&mut self, wanted: &[(usize, usize)], cells: &mut impl Cells, decimal: Decimal) {
        for &(index, column) in wanted {
            let candidate = &mut self.candidates[index];
            candidate.survey.add(cells, column, candidate.separator.as_ref(), decimal);
        }
    }
}
