//! Some rows of one Parquet column, decoded.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType, Int96};
use parquet::errors::Result;
use parquet::schema::types::ColumnDescriptor;

use super::Value;
use super::parquet::general;

const NULL: u32 = u32::MAX;
/// In a row.
const EMPTY_PAGES_MAX: usize = 64;

/// What the stored values of a column stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Plain,
    Unsigned,
    Decimal { scale: u8 },
    Date,
    Timestamp { nanos: i32 },
    HalfFloat,
    Uuid,
}

impl Meaning {
    /// `None` for lists of lists, intervals, times of day and the like.
    pub(super) fn of(column: &ColumnDescriptor) -> Option<Self> {
        use ConvertedType as Old;
        Some(match (column.logical_type_ref(), column.converted_type()) {
            _ if column.max_rep_level() > 1 => return None,
            (Some(LogicalType::Timestamp(stamp)), _) if stamp.unit == TimeUnit::NANOS => Self::Timestamp { nanos: 1 },
            (Some(LogicalType::Time(_)), _) | (_, Old::TIME_MILLIS | Old::TIME_MICROS) => return None,
            (Some(LogicalType::Float16), _) => Self::HalfFloat,
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (_, Old::TIMESTAMP_MICROS) => Self::Timestamp { nanos: 1_000 },
            (_, Old::TIMESTAMP_MILLIS) => Self::Timestamp { nanos: 1_000_000 },
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            (_, Old::DATE) => Self::Date,
            (_, Old::DECIMAL) if column.type_precision() <= 38 => Self::Decimal { scale: column.type_scale() as u8 },
            (_, Old::DECIMAL | Old::INTERVAL) => return None,
            _ => Self::Plain,
        })
    }
}

pub(super) struct Decoded {
    values: Values,
    meaning: Meaning,
    /// For each item, the place of its value, or `NULL`. Empty if no item is null.
    places: Vec<u32>,
    /// For each row of lists, its first item, and then the number of items. Empty if a row is one item.
    starts: Vec<u32>,
}

enum Values {
    Bool(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Int96(Vec<Int96>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    Bytes(Vec<ByteArray>),
}

/// Parquet's definition and repetition levels: how much of an item's path exists, and whether it continues a list.
#[derive(Default)]
struct Levels {
    defined: Vec<i16>,
    repeated: Vec<i16>,
    values: usize,
}

impl Levels {
    fn read<T: DataType>(&mut self, reader: &mut ColumnReaderImpl<T>, rows: usize) -> Result<Vec<T::T>> {
        let mut values = Vec::with_capacity(rows);
        let (mut read, mut idle) = (0, 0);
        // The reader stops at an empty page as it does at the end.
        while read < rows && idle <= EMPTY_PAGES_MAX {
            let (defined, repeated) = (Some(&mut self.defined), Some(&mut self.repeated));
            let (more, ..) = reader.read_records(rows - read, defined, repeated, &mut values)?;
            (read, idle) = (read + more, if more == 0 { idle + 1 } else { 0 });
        }
        self.values = values.len();
        if read == rows { Ok(values) } else { Err(general("a column has fewer rows than its row group")) }
    }
}

impl Decoded {
    pub(super) fn read(
        reader: &mut ColumnReader,
        column: &ColumnDescriptor,
        meaning: Meaning,
        rows: usize,
    ) -> Result<Self> {
        let mut levels = Levels::default();
        let values = match reader {
            ColumnReader::BoolColumnReader(reader) => Values::Bool(levels.read(reader, rows)?),
            ColumnReader::Int32ColumnReader(reader) => Values::Int32(levels.read(reader, rows)?),
            ColumnReader::Int64ColumnReader(reader) => Values::Int64(levels.read(reader, rows)?),
            ColumnReader::Int96ColumnReader(reader) => Values::Int96(levels.read(reader, rows)?),
            ColumnReader::FloatColumnReader(reader) => Values::F32(levels.read(reader, rows)?),
            ColumnReader::DoubleColumnReader(reader) => Values::F64(levels.read(reader, rows)?),
            ColumnReader::ByteArrayColumnReader(reader) => Values::Bytes(levels.read(reader, rows)?),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                let values = levels.read(reader, rows)?.into_iter();
                Values::Bytes(
                    values
                        .map(|bytes| if meaning == Meaning::Uuid { uuid(bytes.data()) } else { bytes.into() })
                        .collect(),
                )
            }
        };
        let (mut places, mut starts, mut next) = (Vec::new(), Vec::new(), 0);
        let is_list = column.max_rep_level() > 0;
        if is_list || levels.values != rows {
            for (index, &defined) in levels.defined.iter().enumerate() {
                if levels.repeated.get(index) == Some(&0) {
                    starts.push(places.len() as u32);
                }
                let is_value = defined == column.max_def_level();
                if !is_list || defined >= column.repeated_ancestor_def_level() {
                    places.push(if is_value { next } else { NULL });
                }
                next += u32::from(is_value);
            }
            if next as usize != levels.values || (if is_list { starts.len() } else { places.len() }) != rows {
                return Err(general("a column's levels do not fit its values"));
            }
            starts.extend(is_list.then_some(places.len() as u32));
        }
        Ok(Self { values, meaning, places, starts })
    }

    pub(super) fn count(&self, row: usize) -> usize {
        if self.starts.is_empty() { 1 } else { (self.starts[row + 1] - self.starts[row]) as usize }
    }

    #[inline]
    pub(super) fn value(&self, row: usize, index: usize) -> Value<'_> {
        let item = self.starts.get(row).map_or(row, |&start| start as usize + index);
        let at = match self.places.get(item) {
            Some(&NULL) => return Value::Null,
            Some(&place) => place as usize,
            None => item,
        };
        match (&self.values, self.meaning) {
            (Values::Bool(values), _) => Value::Bool(values[at]),
            (Values::Int32(values), Meaning::Unsigned) => Value::UInt(values[at].cast_unsigned().into()),
            (Values::Int32(values), Meaning::Date) => Value::Date(values[at]),
            (Values::Int32(values), Meaning::Decimal { scale }) => Value::Decimal(values[at].into(), scale),
            (Values::Int32(values), _) => Value::Int(values[at].into()),
            (Values::Int64(values), Meaning::Unsigned) => Value::UInt(values[at].cast_unsigned()),
            (Values::Int64(values), Meaning::Decimal { scale }) => Value::Decimal(values[at].into(), scale),
            (Values::Int64(values), Meaning::Timestamp { nanos }) => {
                Value::Timestamp(i128::from(values[at]) * i128::from(nanos))
            }
            (Values::Int64(values), _) => Value::Int(values[at]),
            (Values::Int96(values), _) => Value::Timestamp(i128::from(values[at].to_micros()) * 1000),
            (Values::F32(values), _) => Value::F32(values[at]),
            (Values::F64(values), _) => Value::F64(values[at]),
            (Values::Bytes(values), meaning) => match (values[at].data(), meaning) {
                (bytes @ [first, ..], Meaning::Decimal { scale }) => {
                    let sign = i128::from(first.cast_signed() >> 7);
                    Value::Decimal(bytes.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte)), scale)
                }
                (&[low, high], Meaning::HalfFloat) => Value::F32(half::f16::from_le_bytes([low, high]).into()),
                (bytes, _) => Value::Text(bytes),
            },
        }
    }
}

fn uuid(bytes: &[u8]) -> ByteArray {
    let dash = |at| if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" };
    bytes.iter().enumerate().map(|(at, byte)| format!("{}{byte:02x}", dash(at))).collect::<String>().into_bytes().into()
}
