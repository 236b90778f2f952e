//! Typed rows that are converted a column at a time, where one type and similar lengths keep branches predictable.

use std::ops::Range;

use oarlock_core::hash::text_key;

use super::cells::{number, spelled};
use super::{RecordBatch, TypedCells, Value};
use crate::cause::Cause;
use crate::number::{Decimal, Fault};
use crate::table::{Cells, category_key, trimmed};

/// Few enough that the converted cells stay in the cache.
const ROWS: usize = 128;

/// The cells of one row after another. The first call for a column's key or number converts the next rows' too.
pub(crate) struct Block<'a> {
    batch: &'a dyn RecordBatch,
    row: usize,
    rows: Range<usize>,
    end: usize,
    /// By column, for `rows`. One that nothing has asked for is empty.
    keys: Vec<Vec<u64>>,
    numbers: Vec<Vec<Result<f32, Fault>>>,
    values: Vec<Value<'a>>,
    text: &'a mut Vec<u8>,
}

impl<'a> Block<'a> {
    /// No row from `end` on is read.
    pub(crate) fn new(batch: &'a dyn RecordBatch, end: usize, text: &'a mut Vec<u8>) -> Self {
        Self { batch, row: 0, rows: 0..0, end, keys: Vec::new(), numbers: Vec::new(), values: Vec::new(), text }
    }

    #[inline]
    pub(crate) fn go_to(&mut self, row: usize) {
        self.row = row;
        if !self.rows.contains(&row) {
            self.rows = row..self.end.min(row + ROWS);
            self.keys.iter_mut().for_each(Vec::clear);
            self.numbers.iter_mut().for_each(Vec::clear);
        }
    }

    fn fetch(&mut self, column: usize) {
        self.keys.resize_with(self.keys.len().max(column + 1), Vec::new);
        self.numbers.resize_with(self.keys.len(), Vec::new);
        self.values.clear();
        self.batch.values(column, self.rows.clone(), &mut self.values);
    }

    #[inline(never)]
    fn convert_keys(&mut self, column: usize, decimal: Decimal) -> u64 {
        self.fetch(column);
        self.keys[column].extend(self.values.iter().map(|&value| match value {
            Value::Int(value) => text_key(itoa::Buffer::new().format(value).as_bytes()),
            Value::Text(bytes) => category_key(trimmed(bytes), decimal),
            value => category_key(spelled(value, self.text), decimal),
        }));
        self.keys[column][self.row - self.rows.start]
    }

    #[inline(never)]
    fn convert_numbers(&mut self, column: usize, decimal: Decimal) -> Result<f32, Fault> {
        self.fetch(column);
        self.numbers[column].extend(self.values.iter().map(|&value| number(value, decimal, self.text)));
        self.numbers[column][self.row - self.rows.start]
    }
}

impl Cells for Block<'_> {
    fn each(&mut self, column: usize, visit: impl FnMut(&[u8]) -> Result<(), Cause>) -> Result<(), Cause> {
        TypedCells::new(self.batch, self.row, self.text).each(column, visit)
    }

    fn text(&mut self, column: usize) -> &[u8] {
        trimmed(spelled(self.batch.value(column, self.row, 0), self.text))
    }

    #[inline(always)]
    fn keys(&mut self, first: usize, decimal: Decimal, keys: &mut [u64]) {
        for (column, key) in (first..).zip(keys) {
            *key = match self.keys.get(column).and_then(|keys| keys.get(self.row - self.rows.start)) {
                Some(&key) => key,
                None => self.convert_keys(column, decimal),
            };
        }
    }

    #[inline(always)]
    fn number(&mut self, column: usize, decimal: Decimal) -> Result<f32, Fault> {
        match self.numbers.get(column).and_then(|numbers| numbers.get(self.row - self.rows.start)) {
            Some(&number) => number,
            None => self.convert_numbers(column, decimal),
        }
    }
}
