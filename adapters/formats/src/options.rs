//! What the user says about the input.

use std::fmt;
use std::str::FromStr;

use oarlock_core::dataset::Label;
use oarlock_core::{Error, Result, error};
use serde::{Deserialize, Serialize};

use crate::FeedDesc;

/// The grammar of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Format {
    /// A table whose cells are separated by commas, tabs or semicolons.
    Csv,
    /// A table without a header: a label, 13 counts and 26 categories.
    Criteo,
    /// `label key:value ...`
    Libsvm,
    /// `label field:key:value ...`
    Libffm,
    /// Vowpal Wabbit's `label |namespace feature:value ...`
    Vw,
    /// PaddleRec's `slot:key ...`
    Slots,
    /// PaddleRec's `key:slot ...`
    SlotsReversed,
    /// Paddle's `count value ...` for each slot of a [`FeedDesc`].
    Multislot,
    /// Apache Parquet.
    Parquet,
}

const FORMAT_NAMES: [(Format, &str); 9] = [
    (Format::Csv, "csv"),
    (Format::Criteo, "criteo"),
    (Format::Libsvm, "libsvm"),
    (Format::Libffm, "libffm"),
    (Format::Vw, "vw"),
    (Format::Slots, "slots"),
    (Format::SlotsReversed, "slots-reversed"),
    (Format::Multislot, "multislot"),
    (Format::Parquet, "parquet"),
];

impl Format {
    pub(crate) fn is_table(self) -> bool {
        matches!(self, Self::Csv | Self::Criteo | Self::Parquet)
    }

    /// Whether a row starts with its label, which then has no name.
    pub(crate) fn leads_with_label(self) -> bool {
        matches!(self, Self::Libsvm | Self::Libffm | Self::Vw)
    }

    pub(crate) fn all_names() -> String {
        FORMAT_NAMES.map(|(_, name)| name).join(", ")
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = FORMAT_NAMES.iter().chain(&[(Self::Csv, "tsv")]).find(|(_, name)| name.eq_ignore_ascii_case(text));
        known
            .map(|&(format, _)| format)
            .ok_or_else(|| error!(Usage, "`{text}` is no format; the formats are {}", Self::all_names()))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        FORMAT_NAMES.iter().filter(|(format, _)| format == self).try_for_each(|(_, name)| f.pad(name))
    }
}

/// How to read the input. Each field is the flag of the same name; the default leaves everything to the data.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The format, where the file's ending does not tell it.
    pub format: Option<Format>,
    /// The label's column or slot, where it is not called `label` or `click`.
    pub label: Option<String>,
    /// The labels of a model that has several, or one that is a number. A first one called `label` stands for the
    /// job's own, whatever its column is called.
    pub heads: Vec<Label>,
    /// The label values that mean 1. With these given, all others mean 0.
    pub positive: Vec<String>,
    /// The column or slot of example weights.
    pub weight: Option<String>,
    /// Columns or slots to leave out.
    pub ignore: Vec<String>,
    /// Columns or slots that hold quantities.
    pub numeric: Vec<String>,
    /// Columns or slots whose text is hashed.
    pub categorical: Vec<String>,
    /// Columns or slots that hold ready keys.
    pub keys: Vec<String>,
    /// A ready key that means "empty".
    pub padding_key: Option<u64>,
    /// Columns whose cells hold several values: the name, and the text between the values.
    pub list: Vec<(String, String)>,
    /// The first line is a row, and the columns are called `1`, `2`, ...
    pub no_header: bool,
    /// The slots of a `multislot` file.
    pub feed_desc: Option<FeedDesc>,
    /// Names for the `1 TEXT` pairs that open each `multislot` row, such as `ins_id`, `content` and `logkey`.
    pub id_prefixes: Vec<String>,
    /// A shell command that gets each file on its standard input and prints the rows.
    pub pipe_command: Option<String>,
    /// A table's numbers become dense floats, not the keys of buckets.
    pub dense_numbers: bool,
    /// The character between a table's cells.
    pub separator: Option<char>,
    /// The decimal mark of a table's numbers: `.` or `,`.
    pub decimal: Option<char>,
    /// The line of a table's header, from 1. With `no_header`, the last line before the rows.
    pub header_line: Option<u64>,
}

impl Options {
    /// Refuses what `format` would ignore, and what contradicts itself.
    pub(crate) fn check(&self, format: Format) -> Result<()> {
        let (table, named) = (format.is_table(), !format.leads_with_label());
        let (text_table, has_slots) = (table && format != Format::Parquet, format != Format::Libsvm);
        let flags = [
            ("--label", self.label.is_some(), named),
            ("a second label", self.heads.len() > 1, named),
            ("--weight", self.weight.is_some(), named),
            ("--ignore", !self.ignore.is_empty(), has_slots),
            ("--numeric", !self.numeric.is_empty(), named),
            ("--categorical", !self.categorical.is_empty(), named || format == Format::Vw),
            ("--keys", !self.keys.is_empty(), named || format == Format::Libffm),
            ("--padding-key", self.padding_key.is_some(), format != Format::Vw),
            ("--list", !self.list.is_empty(), table),
            ("--no-header", self.no_header, text_table),
            ("--separator", self.separator.is_some(), text_table),
            ("--decimal", self.decimal.is_some(), text_table),
            ("--header-line", self.header_line.is_some(), text_table),
            ("--feed-desc", self.feed_desc.is_some(), format == Format::Multislot),
            ("--id-prefixes", !self.id_prefixes.is_empty(), format == Format::Multislot),
            ("--pipe-command", self.pipe_command.is_some(), format != Format::Parquet),
        ];
        if let Some((flag, ..)) = flags.iter().find(|(_, given, applies)| *given && !applies) {
            return Err(error!(Usage, "{flag} does not apply to the format {format}"));
        }
        if self.separator.is_some_and(|mark| !is_separator(mark)) {
            return Err(error!(Usage, "--separator is one ASCII character, other than a quote or a line end"));
        }
        if self.decimal.is_some_and(|mark| !matches!(mark, '.' | ',')) {
            return Err(error!(Usage, "--decimal is `.` or `,`"));
        }
        if self.header_line == Some(0) {
            return Err(error!(Usage, "--header-line counts from 1"));
        }
        let kinds = [&self.ignore, &self.numeric, &self.categorical, &self.keys];
        let is_twice = |name: &&String| kinds.iter().filter(|names| names.contains(name)).count() > 1;
        if let Some(name) = kinds.into_iter().flatten().find(is_twice) {
            return Err(error!(Usage, "`{name}` is named by two of --ignore, --numeric, --categorical and --keys"));
        }
        if let Some((name, _)) = self.list.iter().find(|(_, separator)| separator.is_empty()) {
            return Err(error!(Usage, "--list {name} needs the text between the values, as in `{name}:|`"));
        }
        let is_head = |label: &str| {
            self.heads.is_empty() || self.heads.iter().any(|head| [label, OWN_LABEL].contains(&&*head.name))
        };
        if let Some(label) = self.label.as_ref().filter(|label| !is_head(label)) {
            return Err(error!(Usage, "--label {label} is not among the labels of the model's heads"));
        }
        self.feed_desc.as_ref().map_or(Ok(()), |feed| feed.check_command(self.pipe_command.as_deref()))
    }
}

/// What a head without a label of its own asks for.
pub(crate) const OWN_LABEL: &str = "label";

pub(crate) fn is_separator(mark: char) -> bool {
    mark.is_ascii() && !matches!(mark, '"' | '\n' | '\r' | '\0')
}

/// What rows are read for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Purpose {
    pub(crate) labelled: bool,
    pub(crate) kept: Vec<String>,
    /// Whether a recipe is being learned. Training needs the weight column; evaluation can count rows once each.
    pub(crate) is_training: bool,
}

impl Purpose {
    /// Training or evaluation: every row needs its labels.
    pub fn labelled() -> Self {
        Self { labelled: true, kept: Vec::new(), is_training: false }
    }

    /// Scoring: labels and weights are not read. The cells of the columns `keep` travel beside each row.
    pub fn scoring(keep: Vec<String>) -> Self {
        Self { labelled: false, kept: keep, is_training: false }
    }

    /// The same purpose, with the cells of the columns `keep` beside each row.
    #[must_use]
    pub fn keeping(self, keep: Vec<String>) -> Self {
        Self { kept: keep, ..self }
    }

    /// Whether any cells travel beside the rows.
    pub fn keeps_cells(&self) -> bool {
        !self.kept.is_empty()
    }

    pub(crate) fn training() -> Self {
        Self { is_training: true, ..Self::labelled() }
    }
}
