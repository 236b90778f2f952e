//! Tables whose columns have types: Parquet files, and data frames in memory.

mod block;
mod cells;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "parquet")]
mod parquet_column;

use std::ops::Range;
use std::sync::Arc;

use oarlock_core::Result;

pub(crate) use self::block::Block;
pub(crate) use self::cells::TypedCells;
#[cfg(feature = "parquet")]
pub(crate) use self::parquet::open_parquet;

/// A typed table. Its rows give the same keys, floats and labels as its CSV does.
pub trait Table: Send + Sync {
    /// The columns, in order.
    fn columns(&self) -> &[Column];

    /// The number of rows.
    fn rows(&self) -> u64;

    /// The rows from `from_row` on. Column `i` of each batch is column `columns[i]` of the table.
    fn read(&self, columns: &[usize], from_row: u64) -> Result<RecordBatches>;
}

/// The batches of one reading of a [`Table`].
pub type RecordBatches = Box<dyn Iterator<Item = Result<Arc<dyn RecordBatch>>> + Send>;

/// Consecutive rows of a [`Table`].
pub trait RecordBatch: Send + Sync {
    /// The number of rows.
    fn rows(&self) -> usize;

    /// The number of values in a cell: 1, unless its column holds lists.
    fn count(&self, column: usize, row: usize) -> usize;

    /// One of the [`count`](Self::count) values of a cell.
    fn value(&self, column: usize, row: usize, index: usize) -> Value<'_>;

    /// Appends the value of each of `rows`, in a column that holds no lists.
    fn values<'a>(&'a self, column: usize, rows: Range<usize>, into: &mut Vec<Value<'a>>) {
        into.extend(rows.map(|row| self.value(column, row, 0)));
    }
}

/// A column of a [`Table`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// The column's name.
    pub name: String,
    /// Whether a cell holds any number of values.
    pub is_list: bool,
}

/// A value in a [`Table`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A missing value.
    Null,
    /// A truth value.
    Bool(bool),
    /// A signed integer.
    Int(i64),
    /// An unsigned integer.
    UInt(u64),
    /// A single float. NaN is missing.
    F32(f32),
    /// A double float. NaN is missing.
    F64(f64),
    /// An integer, and how many of its digits stand after the decimal point.
    Decimal(i128, u8),
    /// Text, or other bytes.
    Text(&'a [u8]),
    /// Days since 1970, read as `2024-01-31`.
    Date(i32),
    /// Nanoseconds since 1970, read as `2024-01-31 23:59:00`.
    Timestamp(i128),
}

impl Column {
    /// A column with one value in a cell.
    pub fn single(name: impl Into<String>) -> Self {
        Self { name: name.into(), is_list: false }
    }

    /// A column with a list in a cell.
    pub fn list(name: impl Into<String>) -> Self {
        Self { name: name.into(), is_list: true }
    }
}

#[cfg(not(feature = "parquet"))]
pub(crate) fn open_parquet(_: &Arc<dyn crate::Input>) -> Result<Arc<dyn Table>> {
    Err(oarlock_core::error!(Usage, "this build lacks the feature `parquet`"))
}

/// Cuts the batches of a table into slices of any length.
pub(crate) struct Records {
    name: Arc<str>,
    batches: RecordBatches,
    rest: Option<Slice>,
    /// The rows of the table that are cut.
    pub(crate) row: u64,
}

pub(crate) struct Slice {
    pub(crate) batch: Arc<dyn RecordBatch>,
    pub(crate) rows: Range<usize>,
    /// The rows of the table that lie before it.
    pub(crate) before: u64,
}

impl Records {
    pub(crate) fn open(name: Arc<str>, table: &dyn Table, columns: &[usize], row: u64) -> Result<Self> {
        let batches = table.read(columns, row).map_err(|error| error.about(&name))?;
        Ok(Self { name, batches, rest: None, row })
    }

    /// Between one and `rows` rows, or `None` at the end of the table.
    pub(crate) fn take(&mut self, rows: usize) -> Result<Option<Slice>> {
        loop {
            if let Some(rest) = self.rest.as_mut().filter(|rest| !rest.rows.is_empty()) {
                let rows = rest.rows.start..rest.rows.start + rows.min(rest.rows.len());
                let before = self.row;
                (rest.rows.start, self.row) = (rows.end, before + rows.len() as u64);
                return Ok(Some(Slice { batch: rest.batch.clone(), rows, before }));
            }
            let Some(batch) = self.batches.next().transpose().map_err(|error| error.about(&self.name))? else {
                return Ok(None);
            };
            self.rest = Some(Slice { rows: 0..batch.rows(), batch, before: self.row });
        }
    }
}
