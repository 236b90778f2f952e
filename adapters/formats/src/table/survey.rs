//! What the leading cells of a column say about its kind.

use memchr::memmem::Finder;

use super::Cells;
use super::layout::each_item;
use crate::number::{Decimal, Fault, cell_number};

/// Words that, in a column's name, mark whole numbers as ids, and words that mark them as quantities.
const ID_WORDS: &str = "id ids uid uuid key code zip sku hash type category version";
const QUANTITY_WORDS: &str = "age amount area balance bytes cents clicks cnt cost count counts days depth distance \
    duration gain height hours impressions income length loss minutes months ms num price qty quantity revenue salary \
    score seconds secs size spend sum temperature total views visits weight width years";

/// The tally of one column.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) numbers: Vec<f32>,
    /// Values with a fraction or with grouped thousands, which no id has.
    fractions: usize,
    /// Values that are numbers but for a unit, a currency or a mark that may mean two things.
    near_numbers: usize,
    texts: usize,
    /// The number of values in each cell that has any.
    pub(super) widths: Vec<usize>,
}

/// What a column is taken for.
#[derive(PartialEq, Eq)]
pub(super) enum Verdict {
    Quantity,
    /// Whole numbers that nothing marks as a quantity or as an id.
    Unmarked,
    Category,
    Empty,
}

impl Survey {
    pub(super) fn add(&mut self, cells: &mut impl Cells, column: usize, separator: Option<&Finder>, decimal: Decimal) {
        let mut width = 0;
        let _ = each_item(cells, column, separator, |item| {
            width += 1;
            match cell_number(item, decimal) {
                Ok(None) | Err(Fault::NotFinite) if !item.first().is_some_and(u8::is_ascii_digit) => {}
                Ok(Some(value)) => {
                    self.fractions += usize::from(value.fract() != 0.0 || is_grouped(item, decimal));
                    self.numbers.push(value as f32);
                }
                Err(Fault::Ambiguous) => self.near_numbers += 1,
                _ if has_unit(item, decimal) => self.near_numbers += 1,
                _ => self.texts += 1,
            }
            Ok(())
        });
        self.widths.extend(Some(width).filter(|&width| width > 0));
    }

    /// A few words among numbers do not make a column text: they are bad rows, so that they are seen.
    pub(super) fn verdict(&self, name: &str) -> Verdict {
        let numbers = self.numbers.len() + self.near_numbers;
        let words = words(name);
        let has_any = |known: &str| known.split(' ').any(|word| words.iter().any(|other| other == word));
        match () {
            () if numbers + self.texts == 0 => Verdict::Empty,
            () if numbers < 3 * self.texts || has_any(ID_WORDS) && 2 * self.fractions < numbers => Verdict::Category,
            () if self.fractions + self.near_numbers > 0 || has_any(QUANTITY_WORDS) => Verdict::Quantity,
            () if words.first().is_some_and(|word| word == "n") && words.len() > 1 => Verdict::Quantity,
            () => Verdict::Unmarked,
        }
    }

    /// Whether so many cells are fractions that they are unlikely to be names.
    pub(super) fn is_rich_in_fractions(&self) -> bool {
        4 * (self.fractions + self.near_numbers) > self.numbers.len() + self.near_numbers + self.texts
    }

    pub(super) fn has_fractions(&self) -> bool {
        self.fractions > 0 && self.texts == 0
    }

    pub(super) fn distinct_numbers(&self) -> usize {
        let mut sorted = self.numbers.clone();
        sorted.sort_by(f32::total_cmp);
        sorted.chunk_by(|a, b| a == b).count()
    }
}

fn is_grouped(number: &[u8], decimal: Decimal) -> bool {
    let mark = match decimal {
        Decimal::Point => b',',
        Decimal::Comma => b'.',
        Decimal::Unknown => b'\'',
    };
    number.contains(&mark)
}

/// Whether `cell` is like `$12`, `12%`, `(12.5)`, `12.5-` or `12.5 kg`.
fn has_unit(cell: &[u8], decimal: Decimal) -> bool {
    let Ok(text) = str::from_utf8(cell) else { return false };
    let is_number =
        |text: &str| matches!(cell_number(text.trim().as_bytes(), decimal), Ok(Some(_)) | Err(Fault::Ambiguous));
    let symbols = ['$', '€', '£', '¥', '%', '(', ')', '-'];
    let bare = text.trim_matches(symbols);
    let with_unit = text.split_once([' ', '\u{a0}']).filter(|(number, unit)| {
        number.contains(['.', ',']) && unit.len() <= 4 && unit.chars().all(char::is_alphabetic)
    });
    is_number(bare) || with_unit.is_some_and(|(number, _)| is_number(number))
}

/// The words of `user_id`, `User ID` or `userId`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in [' '].into_iter().chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
    }
    spaced.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()).map(Into::into).collect()
}
