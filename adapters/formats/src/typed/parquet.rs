//! A Parquet file as a typed table. Only the wanted columns are fetched, a row group at a time.

use std::io::{Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use oarlock_core::{Result, error};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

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
    let schema = metadata.file_metadata().schema_descr();
    let roots: Vec<_> = (0..schema.num_columns()).map(|leaf| schema.get_column_root_idx(leaf)).collect();
    let columns = schema.columns().iter().enumerate().map(|(leaf, column)| {
        let (path, is_list) = (column.path().parts(), column.max_rep_level() > 0);
        let is_alone = roots.get(leaf + 1) != Some(&roots[leaf]) && roots[..leaf].last() != Some(&roots[leaf]);
        // The steps that only wrap a list or a map are no part of a name.
        let wraps = |step: &&str| is_list && ["list", "element", "item", "array", "bag", "key_value"].contains(step);
        let steps = path.iter().skip(1).map(String::as_str).filter(|step| !(wraps(step) || is_list && is_alone));
        Column { name: path.iter().take(1).map(String::as_str).chain(steps).collect::<Vec<_>>().join("."), is_list }
    });
    Ok(Arc::new(Parquet { input: input.clone(), size, columns: columns.collect(), metadata: Arc::new(metadata) }))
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
            let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()))?;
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
