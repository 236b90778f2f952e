//! A typed row as the cells of its CSV.

use std::io::Write;

use super::{RecordBatch, Value};
use crate::cause::Cause;
use crate::number::{Decimal, Fault, cell_number, in_range};
use crate::table::{Cells, trimmed};

pub(crate) struct TypedCells<'a> {
    batch: &'a dyn RecordBatch,
    row: usize,
    /// Room to spell a value in.
    text: &'a mut Vec<u8>,
}

impl<'a> TypedCells<'a> {
    pub(crate) fn new(batch: &'a dyn RecordBatch, row: usize, text: &'a mut Vec<u8>) -> Self {
        Self { batch, row, text }
    }
}

impl Cells for TypedCells<'_> {
    fn each(&mut self, column: usize, mut visit: impl FnMut(&[u8]) -> Result<(), Cause>) -> Result<(), Cause> {
        (0..self.batch.count(column, self.row))
            .try_for_each(|index| visit(spelled(self.batch.value(column, self.row, index), self.text)))
    }

    #[inline]
    fn text(&mut self, column: usize) -> &[u8] {
        trimmed(spelled(self.batch.value(column, self.row, 0), self.text))
    }

    #[inline]
    fn number(&mut self, column: usize, decimal: Decimal) -> Result<f32, Fault> {
        number(self.batch.value(column, self.row, 0), decimal, self.text)
    }
}

#[inline]
pub(super) fn number(value: Value<'_>, decimal: Decimal, text: &mut Vec<u8>) -> Result<f32, Fault> {
    let number = match value {
        Value::Null => None,
        Value::Int(value) => Some(value as f64),
        Value::F32(value) => in_range(value.into())?,
        Value::F64(value) => in_range(value)?,
        Value::Text(bytes) => cell_number(trimmed(bytes), decimal)?,
        value => cell_number(spelled(value, text), Decimal::Point)?,
    };
    Ok(number.map_or(f32::NAN, |value| value as f32))
}

pub(super) fn spelled<'a>(value: Value<'a>, text: &'a mut Vec<u8>) -> &'a [u8] {
    const NANOS: i128 = 1_000_000_000;
    text.clear();
    // Writing to a vector cannot fail.
    let _ = match value {
        Value::Null => Ok(()),
        Value::Text(bytes) => return bytes,
        Value::Bool(truth) => return if truth { b"true" } else { b"false" },
        Value::Int(value) => text.write_all(itoa::Buffer::new().format(value).as_bytes()),
        Value::UInt(value) => text.write_all(itoa::Buffer::new().format(value).as_bytes()),
        Value::F32(value) if value.is_nan() => Ok(()),
        Value::F64(value) if value.is_nan() => Ok(()),
        // Data frames turn ids into floats where one is missing, and integers are much quicker to spell.
        Value::F64(value) if value.abs() < 1e15 && (value as i64 as f64).to_bits() == value.to_bits() => {
            text.write_all(itoa::Buffer::new().format(value as i64).as_bytes())
        }
        Value::F32(value) => write!(text, "{value}"),
        Value::F64(value) => write!(text, "{value}"),
        Value::Decimal(value, scale) => {
            let (sign, width) = (if value < 0 { "-" } else { "" }, usize::from(scale) + 1);
            write!(text, "{sign}{:0width$}", value.unsigned_abs()).map(|()| {
                if scale > 0 {
                    text.insert(text.len() - usize::from(scale), b'.');
                }
            })
        }
        Value::Date(days) => write_date(days.into(), text),
        Value::Timestamp(nanos) => {
            let (seconds, nanos) = (nanos.div_euclid(NANOS) as i64, nanos.rem_euclid(NANOS));
            let time = seconds.rem_euclid(86_400);
            write_date(seconds.div_euclid(86_400), text)
                .and_then(|()| write!(text, " {:02}:{:02}:{:02}", time / 3600, time / 60 % 60, time % 60))
                .and_then(|()| match nanos {
                    0 => Ok(()),
                    _ if nanos % 1000 == 0 => write!(text, ".{:06}", nanos / 1000),
                    _ => write!(text, ".{nanos:09}"),
                })
        }
    };
    text
}

/// Years are counted from March, so that the leap day is the last of its year, and repeat every 400.
fn write_date(days: i64, text: &mut Vec<u8>) -> std::io::Result<()> {
    const DAYS_IN_400_YEARS: i64 = 146_097;
    const MARCH_OF_YEAR_0_TO_1970: i64 = 719_468;
    let days = days + MARCH_OF_YEAR_0_TO_1970;
    let (cycle, day) = (days.div_euclid(DAYS_IN_400_YEARS), days.rem_euclid(DAYS_IN_400_YEARS));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    write!(text, "{:04}-{:02}-{day:02}", 400 * cycle + year + i64::from(month >= 10), (month + 2) % 12 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_spelled_as_in_csv() {
        for (value, text) in [
            (Value::Date(0), "1970-01-01"),
            (Value::Date(19_782), "2024-02-29"),
            (Value::Timestamp(-1_000), "1969-12-31 23:59:59.999999"),
            (Value::Timestamp(1_700_000_000_000_000_000), "2023-11-14 22:13:20"),
            (Value::Decimal(-5, 2), "-0.05"),
            (Value::Decimal(120, 0), "120"),
            (Value::F32(0.1), "0.1"),
            (Value::F64(3.0), "3"),
            (Value::F64(-0.0), "-0"),
            (Value::F64(-1e18), "-1000000000000000000"),
            (Value::F64(f64::NAN), ""),
        ] {
            assert_eq!(spelled(value, &mut Vec::new()), text.as_bytes());
        }
    }
}
