//! Single rows, for a program that scores them as they come.

use oarlock_core::dataset::Batch;
use oarlock_core::{Result, error};

use crate::cause::{Cause, Shown, listed};
use crate::keyed::KeyedParser;
use crate::limits::ROW_BYTES_MAX;
use crate::names::folded;
use crate::stream::close_row;
use crate::table::{Layout, SEPARATORS, Splitter, TextCells, trimmed};
use crate::{Format, Purpose, Recipe};

/// Turns one row at a time into the keys and floats that a model was trained on. Labels are optional and not read.
///
/// Each call appends one row to a [`Batch`] of the recipe's schema. A bad row is appended as skipped, and is an error.
/// The parser reuses its buffers, so give each thread a clone.
#[derive(Clone, Debug)]
pub struct RowParser {
    grammar: Grammar,
    text: Vec<u8>,
}

#[derive(Clone, Debug)]
enum Grammar {
    Table(Box<TableRows>),
    /// The parsers of lines and of spelled fields, and room for them to work in.
    Keyed(Box<[KeyedParser; 2]>, Vec<usize>),
}

#[derive(Clone, Debug)]
struct TableRows {
    columns: Vec<String>,
    /// The layouts of all columns, and of all but the labels, each with its number of cells.
    layouts: [(usize, Layout); 2],
    separators: Vec<u8>,
    splitter: Splitter,
    spans: Vec<[u32; 2]>,
}

impl RowParser {
    /// A parser for the model that has `recipe`.
    pub fn new(recipe: &Recipe) -> Result<Self> {
        recipe.check()?;
        let purpose = Purpose::scoring(Vec::new());
        let grammar = if recipe.format.is_table() {
            TableRows::new(recipe, &purpose).map(|rows| Grammar::Table(Box::new(rows)))
        } else {
            let format = if recipe.format == Format::Multislot { Format::Slots } else { recipe.format };
            let of_fields = KeyedParser::new(&Recipe { format, ..recipe.clone() }, &purpose);
            KeyedParser::new(recipe, &purpose)
                .and_then(|of_lines| Ok(Grammar::Keyed(Box::new([of_lines, of_fields?]), Vec::new())))
        };
        Ok(Self { grammar: grammar.map_err(|cause| error!(Model, "{cause}"))?, text: Vec::new() })
    }

    /// Appends a line that is written as the training data's were. A table's columns come in the training order.
    pub fn parse_line(&mut self, line: &str, batch: &mut Batch) -> Result<()> {
        let line = line.trim_end_matches(['\n', '\r']).as_bytes();
        let written = within_limit(line.len()).and_then(|()| match &mut self.grammar {
            Grammar::Table(rows) => rows.write_line(line, batch),
            Grammar::Keyed(parsers, counts) => parsers[0].write(line, counts, batch),
        });
        close_row(written, batch).map_err(|cause| error!(Input, "{cause}"))
    }

    /// Appends a row that is given as pairs of a name and a value. What is not named is missing.
    ///
    /// In a key format a value is the slot's tokens, with spaces between them: `("features", "3:0.5 7")`.
    pub fn parse_fields(&mut self, fields: &[(&str, &str)], batch: &mut Batch) -> Result<()> {
        let text = &mut self.text;
        text.clear();
        let bytes = fields.iter().map(|(name, value)| name.len() + value.len()).sum();
        let written = within_limit(bytes).and_then(|()| match &mut self.grammar {
            Grammar::Table(rows) => rows.write_fields(fields, text, batch),
            Grammar::Keyed(parsers, counts) => {
                fields.iter().try_for_each(|(name, values)| parsers[1].spell(name, values, text))?;
                parsers[1].write_spelled(text, counts, batch)
            }
        });
        close_row(written, batch).map_err(|cause| error!(Input, "{cause}"))
    }
}

fn within_limit(bytes: usize) -> Result<(), Cause> {
    if bytes > ROW_BYTES_MAX {
        Err(format!("the row is longer than the limit of {} MiB", ROW_BYTES_MAX >> 20))
    } else {
        Ok(())
    }
}

impl TableRows {
    fn new(recipe: &Recipe, purpose: &Purpose) -> Result<Self, Cause> {
        // A list that was typed in training comes as text here, with spaces between its values.
        let mut recipe = recipe.clone();
        for feature in recipe.features.iter_mut().filter(|feature| feature.is_list) {
            feature.list_separator.get_or_insert_with(|| " ".into());
        }
        let is_label = |name: &String| recipe.labels.iter().any(|label| folded(&label.name) == folded(name));
        let unlabelled: Vec<_> = recipe.columns.iter().filter(|name| !is_label(name)).cloned().collect();
        let lay = |names: &[String]| {
            Layout::new(&recipe, purpose, names, |_| false, recipe.decimal.into(), &mut Vec::new())
                .map(|l| (names.len(), l))
        };
        Ok(Self {
            columns: recipe.columns.clone(),
            layouts: [lay(&recipe.columns)?, lay(&unlabelled)?],
            separators: recipe.separator.map_or(SEPARATORS.into(), |separator| vec![separator as u8]),
            splitter: Splitter::default(),
            spans: Vec::new(),
        })
    }

    /// Of the separators that give a fitting number of cells, the one that gives all columns is taken first.
    fn write_line(&mut self, line: &[u8], batch: &mut Batch) -> Result<f32, Cause> {
        for (width, layout) in &self.layouts {
            for &separator in &self.separators {
                let is_possible = *width == 1 || line.contains(&separator);
                if is_possible
                    && let Ok(mut cells) = self.splitter.split(line, 0, separator)
                    && cells.len() == *width
                {
                    return layout.write(&mut cells, batch);
                }
            }
        }
        Err(format!("the row does not have the {} columns {}", self.columns.len(), listed(&self.columns)))
    }

    fn write_fields(&mut self, fields: &[(&str, &str)], text: &mut Vec<u8>, batch: &mut Batch) -> Result<f32, Cause> {
        const UNNAMED: [u32; 2] = [0, 0];
        self.spans.clear();
        self.spans.resize(self.columns.len(), UNNAMED);
        // Fields mostly come in the order of the columns, so each search starts after the last find.
        let mut next = 0;
        for (name, value) in fields {
            let mut places = (next..self.columns.len()).chain(0..next);
            let place = places.clone().find(|&place| self.columns[place] == *name);
            let place = place.or_else(|| places.find(|&place| folded(&self.columns[place]) == folded(name)));
            let Some(place) = place else {
                return Err(format!("there is no column {}, only {}", Shown(name.as_bytes()), listed(&self.columns)));
            };
            if self.spans[place] != UNNAMED {
                return Err(format!("the column {} is given twice", Shown(name.as_bytes())));
            }
            text.push(b'\n');
            let start = text.len() as u32;
            text.extend_from_slice(trimmed(value.as_bytes()));
            (self.spans[place], next) = ([start, text.len() as u32], place + 1);
        }
        self.layouts[0].1.write(&mut TextCells::new(text, &self.spans), batch)
    }
}
