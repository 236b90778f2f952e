//! How one text table is written: its separator, its header and its decimal mark.

use std::cmp::Reverse;
use std::collections::HashSet;

use oarlock_core::{Result, error};

use super::{Splitter, TextCells};
use crate::cause::{Cause, Shown};
use crate::names::{LABEL_NAMES, Names, folded};
use crate::number::{Decimal, means_missing, with_mark};
use crate::recipe::Kind;
use crate::text::{Lines, RowEnd, Rules, row_end};
use crate::{Format, Options, Recipe};

/// The separators that are tried. A tie goes to the earlier, since a comma is likeliest to stand within a cell.
pub(crate) const SEPARATORS: [u8; 3] = *b"\t;,";

/// The rows that are looked at, and how many of them may stand above the header.
const HEAD_ROWS: usize = 200;
const TITLE_ROWS_MAX: usize = 30;

/// The way in which one file is written.
#[derive(Clone, Debug)]
pub(crate) struct Sheet {
    pub(crate) names: Vec<String>,
    pub(crate) separator: u8,
    pub(crate) decimal: Decimal,
    /// More than the names, where lines end with a separator.
    cells_max: usize,
}

/// The leading rows, as one separator divides them.
struct Reading {
    separator: u8,
    rows: Vec<Row>,
}

struct Row {
    cells: Result<Vec<String>, Cause>,
    line: u64,
    /// Its bytes, and the bytes and lines that lie before the next row.
    bytes: std::ops::Range<usize>,
    next: (usize, u64),
}

impl Sheet {
    /// Reads the top of a file and leaves `lines` at its first row. A file without a line has no sheet.
    pub(crate) fn open(
        name: &str,
        lines: &mut Lines,
        recipe: &Recipe,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let above = options.header_line.map_or(0, |line| line - u64::from(!recipe.no_header));
        lines.skip_lines(above)?;
        let (text, is_last) = lines.head(HEAD_ROWS)?;
        let separators = match options.separator {
            Some(separator) => vec![separator as u8],
            None => recipe.separator.map(|separator| separator as u8).into_iter().chain(SEPARATORS).collect(),
        };
        let readings: Vec<_> =
            separators.iter().map(|&separator| Reading::new(text, is_last, separator, above)).collect();
        let fixed_names = if recipe.format == Format::Criteo { criteo_names() } else { recipe.columns.clone() };
        let titles_max = if options.header_line.is_some() { 0 } else { TITLE_ROWS_MAX };
        let found = (!recipe.no_header).then(|| find_header(&readings, recipe, titles_max)).flatten();
        let (reading, header) = match found {
            Some((reading, index)) => (reading, Some(index)),
            None => (most_regular(&readings), (!recipe.no_header && recipe.format != Format::Criteo).then_some(0)),
        };
        if reading.rows.is_empty() {
            // Either there is no row, or the first one has a fault that cutting reports.
            lines.rules.separator = Some(reading.separator);
            while lines.take(1)?.is_some() {}
            return Ok(None);
        }

        let unreadable = readings
            .iter()
            .filter_map(|reading| reading.rows.first())
            .find_map(|row| Some((row.line, row.cells.as_ref().err()?)));
        if let Some((line, cause)) = unreadable.filter(|_| found.is_none() && reading.width().0 <= 1) {
            return Err(error!(Input, "{name}:{line}: {cause}"));
        }
        let rows = &reading.rows[header.map_or(0, |index| index + 1)..];
        let mut rules = Rules { separator: Some(reading.separator), ..Rules::default() };
        let mut names = match header.map(|index| &reading.rows[index]) {
            Some(row) => {
                rules.header = text[row.bytes.clone()].into();
                lines.advance(row.next.0, row.next.1 - above);
                row.cells.clone().map_err(|cause| error!(Input, "{name}:{}: {cause}", row.line))?
            }
            None => implied_names(reading, recipe, fixed_names),
        };
        if let Some(row) = header.filter(|&index| index > 0).map(|index| &reading.rows[index]) {
            notes.push(format!("line {} is taken for the header, and the lines above it are left out", row.line));
        }
        let mut cells_max = names.len();
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        if rows.iter().all(|row| row.cells().len() > cells_max && row.cells()[cells_max].is_empty()) {
            cells_max += 1;
        }
        // Without a label, nothing tells a blank line from a row that must get its score.
        let places = Names::new(&names, "column");
        rules.keeps_empty_cells = recipe.labels.first().is_some_and(|label| places.similar(&label.name).is_empty());
        lines.rules = rules;

        let mut sheet = Self { names, separator: reading.separator, decimal: options.decimal.into(), cells_max };
        if options.decimal.is_none() {
            sheet.decimal = sheet
                .find_decimal(rows, recipe, options)
                .map_err(|(line, cause)| error!(Input, "{name}:{line}: {cause}"))?;
        }
        Ok(Some(sheet))
    }

    /// The cells of a row, which must be one for each name.
    #[inline]
    pub(crate) fn split<'a>(
        &self,
        text: &'a [u8],
        from: usize,
        splitter: &'a mut Splitter,
    ) -> Result<TextCells<'a>, Cause> {
        let cells = splitter.split(text, from, self.separator)?;
        let (found, wanted) = (cells.len(), self.names.len());
        if found == wanted
            || (found > wanted && found <= self.cells_max && cells.iter().skip(wanted).all(<[u8]>::is_empty))
        {
            return Ok(cells);
        }
        let hint = if found > wanted { "; a cell that holds the separator needs quotes" } else { "" };
        Err(format!(
            "the row has {found} cell{}, and the table has {wanted} columns{hint}",
            if found == 1 { "" } else { "s" }
        ))
    }

    /// The mark that the columns of numbers use, if their leading rows leave no doubt.
    fn find_decimal(&self, rows: &[Row], recipe: &Recipe, options: &Options) -> Result<Decimal, (u64, Cause)> {
        let lists = recipe.features.iter().filter(|feature| feature.is_list).map(|feature| &feature.name);
        let passed_over: HashSet<_> =
            lists.chain(&recipe.ignored).chain(&options.categorical).map(|name| folded(name)).collect();
        let is_quantity = |name: &str| {
            recipe.features.iter().all(|feature| feature.kind != Kind::Text || folded(&feature.name) != folded(name))
        };
        // `950` beside `1.234` suggests grouped thousands, the more so between semicolons.
        let plain_min = if self.separator == b';' { 1 } else { 2 };
        let (mut has_point, mut has_comma, mut doubt) = (false, false, None);
        for (column, name) in self.names.iter().enumerate().filter(|(_, name)| !passed_over.contains(&folded(name))) {
            let (mut points, mut commas, mut plain, mut texts, mut dotted) = (0, 0, 0, 0, None);
            for row in rows.iter().filter(|row| (self.names.len()..=self.cells_max).contains(&row.cells().len())) {
                let cell = row.cells()[column].as_bytes();
                if means_missing(cell) {
                    continue;
                }
                if !cell.iter().any(|byte| matches!(byte, b'.' | b',')) {
                    *if cell.iter().any(u8::is_ascii_alphabetic) { &mut texts } else { &mut plain } += 1;
                    continue;
                }
                match (with_mark(cell, '.'), with_mark(cell, ',')) {
                    (Some(_), None) => points += 1,
                    (None, Some(_)) => commas += 1,
                    (None, None) => texts += 1,
                    (by_point, by_comma) if by_point == by_comma => plain += 1,
                    _ if cell.contains(&b'.') => dotted = dotted.or(Some((row.line, cell))),
                    _ => {}
                }
            }
            if 3 * texts <= points + commas + plain {
                (has_point, has_comma) = (has_point || points > 0, has_comma || commas > 0);
                doubt = doubt.or(dotted
                    .filter(|_| plain >= plain_min && is_quantity(name))
                    .map(|(line, cell)| (line, cell, name)));
            }
        }
        match (has_point, has_comma, doubt) {
            (true, false, _) => Ok(Decimal::Point),
            (false, true, _) => Ok(Decimal::Comma),
            (false, false, Some((line, cell, name))) if recipe.decimal.is_none() => Err((
                line,
                format!(
                    "{} in the column `{name}` may have a decimal point or group thousands; settle it with \
                     --decimal . or --decimal ,",
                    Shown(cell)
                ),
            )),
            _ => Ok(recipe.decimal.into()),
        }
    }
}

impl Reading {
    fn new(text: &[u8], is_last: bool, separator: u8, mut line: u64) -> Self {
        let rules = Rules { separator: Some(separator), ..Rules::default() };
        let (mut rows, mut at, mut splitter) = (Vec::new(), 0, Splitter::default());
        while rows.len() < HEAD_ROWS && at < text.len() {
            let RowEnd::At { length, next, lines } = row_end(&text[at..], rules.separator, is_last) else { break };
            let bytes = at..at + length;
            if rules.is_row(&text[bytes.clone()]) {
                let cells = splitter.split(&text[bytes.clone()], 0, separator);
                let cells = cells.map(|cells| cells.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect());
                rows.push(Row { cells, line: line + 1, bytes, next: (at + next, line + lines) });
            }
            (at, line) = (at + next, line + lines);
        }
        Self { separator, rows }
    }

    /// The commonest number of cells, and how many rows have it. A tie goes to the wider.
    fn width(&self) -> (usize, usize) {
        let mut widths: Vec<_> = self.rows.iter().map(|row| row.cells().len()).collect();
        widths.sort_unstable();
        widths.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).max_by_key(|&(_, rows)| rows).unwrap_or((0, 0))
    }

    /// Whether row `index` could be the header: it is about as wide as the table, and no row like it stands above.
    fn may_head(&self, index: usize) -> bool {
        let row = &self.rows[index];
        let is_alike = |above: &Row| above.cells().len() == row.cells().len() && above.filled() >= row.filled();
        2 * row.filled() >= self.width().0 && !self.rows[..index].iter().any(is_alike)
    }
}

impl Row {
    fn cells(&self) -> &[String] {
        self.cells.as_deref().unwrap_or_default()
    }

    fn filled(&self) -> usize {
        self.cells().iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// The first row among those that hold most of the names that the job knows.
fn find_header<'a>(readings: &'a [Reading], recipe: &Recipe, titles_max: usize) -> Option<(&'a Reading, usize)> {
    let labels = recipe.labels.iter().map(|label| &label.name);
    let mut known: HashSet<_> =
        labels.chain(recipe.features.iter().map(|f| &f.name)).map(|name| folded(name)).collect();
    if recipe.labels.first().is_none_or(|label| label.name == crate::options::OWN_LABEL) {
        known.extend(LABEL_NAMES.map(String::from));
    }
    let mut best = None;
    for reading in readings {
        for (index, row) in reading.rows.iter().enumerate().take(titles_max + 1) {
            let names: HashSet<_> = row.cells().iter().map(|cell| folded(cell)).collect();
            let hits = names.intersection(&known).count();
            // Criteo's header is optional, and a row may well hold a value such as `c1`.
            let is_data = recipe.format == Format::Criteo && names.iter().any(|name| name.parse::<f64>().is_ok());
            if hits > 0 && !is_data && reading.may_head(index) {
                let score = (hits, row.cells().len() >= reading.width().0, Reverse(row.line), row.filled());
                if best.as_ref().is_none_or(|(other, _)| score > *other) {
                    best = Some((score, (reading, index)));
                }
            }
        }
    }
    best.map(|(_, found)| found)
}

/// The reading in which most rows have the same number of cells, and more than one.
fn most_regular(readings: &[Reading]) -> &Reading {
    let score = |reading: &Reading| {
        let (width, rows) = reading.width();
        (width > 1, rows, width > 1 && reading.separator == b'\t', width)
    };
    readings.iter().fold(&readings[0], |best, reading| if score(reading) > score(best) { reading } else { best })
}

/// The names of a file without a header: the `fixed` ones if there are any, less the labels if the rows lack those.
fn implied_names(reading: &Reading, recipe: &Recipe, mut fixed: Vec<String>) -> Vec<String> {
    let (width, _) = reading.width();
    if fixed.is_empty() {
        return (1..=width).map(|place| place.to_string()).collect();
    }
    let labels: Vec<_> = recipe.labels.iter().map(|label| folded(&label.name)).collect();
    if reading.rows.iter().all(|row| row.cells().len() != fixed.len()) && width + labels.len() == fixed.len() {
        fixed.retain(|name| !labels.contains(&folded(name)));
    }
    fixed
}

fn criteo_names() -> Vec<String> {
    let (counts, categories) = ((1..=13).map(|i| format!("I{i}")), (1..=26).map(|i| format!("C{i}")));
    ["label".into()].into_iter().chain(counts).chain(categories).collect()
}
