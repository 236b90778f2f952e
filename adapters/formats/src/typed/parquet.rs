//! A Parquet file as a typed table. Only the wanted columns are fetched, a row group at a time.

use std::io::{Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use oarlock_core::{Result, error};
use parquet::basic::{ConvertedType, Repetition};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::Type;

use super::parquet_column::{Decoded, Meaning};
use super::{Column, RecordBatch, RecordBatches, Table, Value};
use crate::Input;

/// The rows that are decoded at once.
const BATCH_ROWS: usize = 2048;

pub(crate) fn open_parquet(input: &Arc<dyn Input>) -> Result<Arc<dyn Table>> {
    let Some(size) = input.size().filter(|_| input.replayable()) else {
        return Err(error!(Input, "Parquet is read from its end, so it must be a file and not a stream"));
    };
    let metadata = guarded(|| {
        let end = fetch(&**input, size.saturating_sub(8), 8.min(size))?;
        let start = match end.split_first_chunk() {
            Some((length, b"PAR1")) => (size - 8).checked_sub(u32::from_le_bytes(*length).into()),
            _ => None,
        };
        let start =
            start.ok_or_else(|| general("its footer is missing: it is cut off, encrypted or no Parquet file"))?;
        ParquetMetaDataReader::decode_metadata(&fetch(&**input, start, size - 8 - start)?)
    })?;
    let mut columns = Vec::new();
    for field in metadata.file_metadata().schema().get_fields() {
        name_columns(field, field.name(), false, &mut columns);
    }
    Ok(Arc::new(Parquet { input: input.clone(), size, columns: columns.into(), metadata: Arc::new(metadata) }))
}

/// Adds the columns below `field`. The groups that only wrap a list or a map are no part of a name.
fn name_columns(field: &Type, name: &str, is_list: bool, columns: &mut Vec<Column>) {
    let repeats = |field: &Type| field.get_basic_info().repetition() == Repetition::REPEATED;
    let is_list = is_list || repeats(field);
    if field.is_primitive() {
        return columns.push(Column { name: name.into(), is_list });
    }
    let kind = field.get_basic_info().converted_type();
    let is_collection = matches!(kind, ConvertedType::LIST | ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE);
    for child in field.get_fields() {
        if !(is_collection && repeats(child)) {
            name_columns(child, &format!("{name}.{}", child.name()), is_list, columns);
            continue;
        }
        // In the older lists of Avro and Thrift, the repeated group is itself the element.
        let is_older = child.name() == "array" || child.name().strip_suffix("_tuple") == Some(field.name());
        let wraps = kind == ConvertedType::LIST && child.is_group() && child.get_fields().len() == 1 && !is_older;
        name_columns(if wraps { &child.get_fields()[0] } else { child }, name, true, columns);
    }
}

#[derive(Clone)]
struct Parquet {
    input: Arc<dyn Input>,
    size: u64,
    columns: Arc<[Column]>,
    metadata: Arc<ParquetMetaData>,
}

impl Table for Parquet {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn rows(&self) -> u64 {
        self.metadata.file_metadata().num_rows().unsigned_abs()
    }

    fn read(&self, columns: &[usize], from_row: u64) -> Result<RecordBatches> {
        let schema = self.metadata.file_metadata().schema_descr();
        let meanings = columns.iter().map(|&leaf| {
            let name = &self.columns[leaf].name;
            let meaning = Meaning::of(&schema.column(leaf)).ok_or_else(|| {
                error!(Input, "the type of the column `{name}` cannot be read; leave it out with --ignore {name}")
            })?;
            Ok((leaf, meaning))
        });
        let columns = meanings.collect::<Result<_>>()?;
        let mut reading =
            Reading { file: self.clone(), columns, group: 0, skip: from_row, readers: Vec::new(), left: 0 };
        Ok(Box::new(std::iter::from_fn(move || guarded(|| reading.next_batch()).transpose())))
    }
}

struct Reading {
    file: Parquet,
    columns: Vec<(usize, Meaning)>,
    /// The next row group, and the rows that are still to be passed over.
    group: usize,
    skip: u64,
    /// The columns of the current row group, and its rows that are not yet decoded.
    readers: Vec<ColumnReader>,
    left: usize,
}

impl Reading {
    fn next_batch(&mut self) -> parquet::errors::Result<Option<Arc<dyn RecordBatch>>> {
        while self.left == 0 {
            if self.group == self.file.metadata.num_row_groups() {
                return Ok(None);
            }
            self.open_group()?;
        }
        let schema = self.file.metadata.file_metadata().schema_descr();
        let rows = self.left.min(BATCH_ROWS).min(if self.skip > 0 { self.skip as usize } else { usize::MAX });
        let columns = self.readers.iter_mut().zip(&self.columns);
        let columns =
            columns.map(|(reader, &(leaf, meaning))| Decoded::read(reader, &schema.column(leaf), meaning, rows));
        let columns = columns.collect::<Result<_, _>>()?;
        self.left -= rows;
        let skipped = self.skip.min(rows as u64);
        self.skip -= skipped;
        Ok(Some(Arc::new(DecodedBatch { rows: rows - skipped as usize, columns })))
    }

    fn open_group(&mut self) -> parquet::errors::Result<()> {
        let group = self.file.metadata.row_group(self.group);
        let rows = usize::try_from(group.num_rows())?;
        self.group += 1;
        self.readers.clear();
        if self.skip >= rows as u64 {
            self.skip -= rows as u64;
            return Ok(());
        }
        for &(leaf, _) in &self.columns {
            let chunk = group.column(leaf);
            // Some writers put 0 for no dictionary.
            let dictionary = chunk.dictionary_page_offset().filter(|&at| 0 < at && at < chunk.data_page_offset());
            let chunk = &chunk.clone().into_builder().set_dictionary_page_offset(dictionary).build()?;
            let start = u64::try_from(dictionary.unwrap_or(chunk.data_page_offset()))?;
            let length = u64::try_from(chunk.compressed_size())?;
            if start + length > self.file.size {
                return Err(general("a column lies beyond the end of the file"));
            }
            let bytes = Fetched { start, bytes: fetch(&*self.file.input, start, length)? };
            let pages = SerializedPageReader::new(Arc::new(bytes), chunk, rows, None)?;
            self.readers.push(get_column_reader(chunk.column_descr_ptr(), Box::new(pages)));
        }
        self.left = rows;
        Ok(())
    }
}

struct DecodedBatch {
    rows: usize,
    columns: Vec<Decoded>,
}

impl RecordBatch for DecodedBatch {
    fn rows(&self) -> usize {
        self.rows
    }

    fn count(&self, column: usize, row: usize) -> usize {
        self.columns[column].count(row)
    }

    fn value(&self, column: usize, row: usize, index: usize) -> Value<'_> {
        self.columns[column].value(row, index)
    }
}

/// One column of one row group, addressed by its place in the file.
struct Fetched {
    start: u64,
    bytes: Bytes,
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Fetched {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.get_bytes(start, self.len().saturating_sub(start) as usize).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.bytes.get_bytes(start.checked_sub(self.start).ok_or_else(|| general("a page is misplaced"))?, length)
    }
}

fn fetch(input: &dyn Input, start: u64, length: u64) -> parquet::errors::Result<Bytes> {
    let mut bytes = Vec::with_capacity(length as usize);
    input.open(start)?.take(length).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == length { Ok(bytes.into()) } else { Err(general("the file is cut off")) }
}

pub(super) fn general(cause: &str) -> ParquetError {
    ParquetError::General(cause.into())
}

/// The library's decoders panic on some damaged pages.
fn guarded<T>(read: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(general("the file is damaged")));
    result.map_err(|cause| error!(Input, "{cause}"))
}

#[cfg(test)]
mod tests {
    use parquet::schema::parser::parse_message_type;
    use parquet::schema::types::SchemaDescriptor;

    use super::*;

    #[test]
    fn a_name_leaves_out_only_what_wraps_a_list_or_a_map() {
        let schema = "message table {
            optional group history (LIST) { repeated group list { optional group element { optional int64 item; } } }
            optional group user { optional group tags (LIST) { repeated group bag { optional int64 array; } } }
            optional group avro (LIST) { repeated group array { required int64 a; } }
            optional group bare (LIST) { repeated int64 array; }
            optional group scores (MAP) { repeated group key_value { required int64 key; optional float value; } }
            repeated int64 plain;
            optional group page { optional int64 list; }
        }";
        let mut columns = Vec::new();
        for field in parse_message_type(schema).unwrap().get_fields() {
            name_columns(field, field.name(), false, &mut columns);
        }
        let lists = ["history.item", "user.tags", "avro.a", "bare", "scores.key", "scores.value", "plain"];
        let expected: Vec<_> = lists.map(|name| (name, true)).into_iter().chain([("page.list", false)]).collect();
        assert_eq!(columns.iter().map(|column| (&*column.name, column.is_list)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_time_of_day_is_not_read_as_a_number() {
        let schema = "message table { required int32 a (TIME_MILLIS); required int64 b (TIME(NANOS, true)); }";
        let schema = SchemaDescriptor::new(Arc::new(parse_message_type(schema).unwrap()));
        assert!(schema.columns().iter().all(|column| Meaning::of(column).is_none()));
    }
}
