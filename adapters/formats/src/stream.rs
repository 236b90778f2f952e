//! Files, one after another, as a stream of chunks.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use oarlock_core::dataset::Batch;
use oarlock_core::ports::{BadRow, Chunk, Mark, Stream};
use oarlock_core::{Result, error};

use crate::cause::Cause;
use crate::file::{File, Visit};
use crate::keyed::KeyedParser;
use crate::limits::{CHUNK_BYTES_MAX, ROW_KEYS_MAX};
use crate::names::Names;
use crate::table::{Cells, Layout, Sheet, Splitter, is_read};
use crate::text::{Lines, Run};
use crate::typed::{Block, Records, Slice};
use crate::{Format, Options, Purpose, Recipe};

/// All that the streams of one reader share.
pub(crate) struct Plan {
    pub(crate) files: Vec<File>,
    pub(crate) recipe: Recipe,
    pub(crate) options: Options,
    pub(crate) purpose: Purpose,
    pub(crate) keyed: Option<Arc<KeyedParser>>,
}

pub(crate) struct FileStream {
    plan: Arc<Plan>,
    files: Range<usize>,
    visit: Visit,
    mark: Mark,
    open: Option<OpenFile>,
    /// The bytes of the open file that are read.
    consumed: Arc<AtomicU64>,
    /// The sizes of the files before the open one, and of all, if they are known.
    bytes_before: u64,
    bytes: Option<u64>,
    /// Remarks on the files that were looked at.
    pub(crate) notes: Vec<String>,
}

enum OpenFile {
    Text(Box<Lines>, TextParser),
    Typed { records: Records, layout: Arc<Layout>, rows: u64 },
}

#[derive(Clone)]
enum TextParser {
    Table(Arc<(Sheet, Layout)>),
    Keyed(Arc<KeyedParser>),
}

/// The rows of one cut, with the names of their files.
#[derive(Default)]
pub(crate) struct Pieces(Vec<(Arc<str>, Piece)>);

enum Piece {
    Text(Run, TextParser),
    Typed(Slice, Arc<Layout>),
}

impl FileStream {
    pub(crate) fn new(plan: Arc<Plan>, files: Range<usize>, visit: Visit, mark: Mark) -> Self {
        let sizes = || plan.files[files.clone()].iter().map(|file| file.input.size());
        let (bytes_before, bytes) = (sizes().take(mark.file as usize).flatten().sum(), sizes().sum());
        Self { plan, files, visit, mark, open: None, consumed: Arc::default(), bytes_before, bytes, notes: Vec::new() }
    }

    /// The next `rows` rows, or fewer once they hold more than `bytes_max`; and whether that happened.
    pub(crate) fn pieces(&mut self, mut rows: usize, bytes_max: usize) -> Result<(Pieces, bool)> {
        let (plan, mut pieces, mut bytes) = (self.plan.clone(), Pieces::default(), 0);
        while rows > 0
            && bytes <= bytes_max
            && let Some(file) = plan.files[self.files.clone()].get(self.mark.file as usize)
        {
            if self.open.is_none() && !file.is_empty() {
                self.open = self.open_file(file)?;
            }
            let piece = match &mut self.open {
                Some(OpenFile::Text(lines, parser)) => lines.take(rows)?.map(|run| {
                    (self.mark.offset, self.mark.line, bytes) = (lines.offset(), lines.line(), bytes + run.bytes());
                    Piece::Text(run, parser.clone())
                }),
                Some(OpenFile::Typed { records, layout, .. }) => records.take(rows)?.map(|slice| {
                    (self.mark.offset, self.mark.line) = (records.row, records.row);
                    Piece::Typed(slice, layout.clone())
                }),
                None => None,
            };
            if let Some(piece) = piece {
                rows -= piece.rows();
                self.mark.row += piece.rows() as u64;
                pieces.0.push((file.name.clone(), piece));
            } else {
                (self.open, self.mark.file, self.mark.offset, self.mark.line) = (None, self.mark.file + 1, 0, 0);
                self.bytes_before += file.input.size().unwrap_or(0);
            }
        }
        Ok((pieces, bytes > bytes_max))
    }

    fn open_file(&mut self, file: &File) -> Result<Option<OpenFile>> {
        let Plan { recipe, options, purpose, keyed, .. } = &*self.plan;
        let (mut notes, about_file) = (Vec::new(), |cause| error!(Input, "{}: {cause}", file.name));
        let mut open = if let Some(parser) = keyed {
            OpenFile::Text(Box::new(file.keyed_lines(self.visit, &self.consumed)?), TextParser::Keyed(parser.clone()))
        } else if file.format == Format::Parquet {
            let table = file.table()?;
            let all: Vec<_> = table.columns().iter().map(|column| column.name.clone()).collect();
            let lay = |names: &[String], columns: &[usize], notes: &mut _| {
                let is_list = |place: usize| table.columns()[columns[place]].is_list;
                Layout::new(recipe, purpose, names, is_list, options.decimal.or(recipe.decimal).into(), notes)
            };
            // Messages speak of all columns; the rows hold only those that are read.
            lay(&all, &Vec::from_iter(0..all.len()), &mut notes).map_err(about_file)?;
            note_absent_names(options, &all, &mut notes);
            let read = is_read(recipe, purpose, &all);
            let (columns, names): (Vec<_>, Vec<_>) = all.into_iter().enumerate().filter(|&(at, _)| read[at]).unzip();
            let layout = Arc::new(lay(&names, &columns, &mut Vec::new()).map_err(about_file)?);
            let records = Records::open(file.name.clone(), &*table, &columns, self.mark.offset)?;
            OpenFile::Typed { records, layout, rows: table.rows() }
        } else {
            let mut lines = file.lines(self.visit, &self.consumed)?;
            let Some(sheet) = Sheet::open(&file.name, &mut lines, recipe, options, &mut notes)? else {
                return Ok(None);
            };
            let layout = Layout::new(recipe, purpose, &sheet.names, |_| false, sheet.decimal, &mut notes);
            note_absent_names(options, &sheet.names, &mut notes);
            OpenFile::Text(Box::new(lines), TextParser::Table(Arc::new((sheet, layout.map_err(about_file)?))))
        };
        if let OpenFile::Text(lines, _) = &mut open {
            file.seek(lines, self.mark.offset, self.mark.line, &self.consumed)?;
        }
        if self.visit == Visit::Look {
            self.notes.extend(notes.iter().map(|note| format!("{}: {note}", file.name)));
        }
        Ok(Some(open))
    }
}

impl Stream for FileStream {
    fn cut(&mut self, rows: usize) -> Result<Option<Box<dyn Chunk>>> {
        let (pieces, is_too_large) = self.pieces(rows, CHUNK_BYTES_MAX)?;
        match pieces.0.last() {
            Some((name, _)) if is_too_large => Err(error!(
                Input,
                "{name}:{}: {rows} rows hold more than the limit of {} MiB; lower --batch-size",
                self.mark.line,
                CHUNK_BYTES_MAX >> 20
            )),
            Some(_) => Ok(Some(Box::new(pieces))),
            None => Ok(None),
        }
    }

    fn mark(&self) -> Mark {
        self.mark
    }

    fn progress(&self) -> Option<f32> {
        let Some(file) = self.plan.files[self.files.clone()].get(self.mark.file as usize) else { return Some(1.0) };
        let (bytes, share) = match &self.open {
            Some(OpenFile::Text(lines, _)) => (Some(self.consumed.load(Ordering::Relaxed)), lines.share_cut()),
            Some(OpenFile::Typed { records, rows, .. }) => {
                (file.input.size(), records.row as f64 / (*rows).max(1) as f64)
            }
            None => (Some(0), 0.0),
        };
        match (bytes, self.bytes) {
            (Some(bytes), Some(all)) => Some((self.bytes_before as f64 + bytes as f64 * share) / all.max(1) as f64),
            (None, _) => Some((self.mark.file as f64 + share) / self.files.len() as f64),
            (_, None) => None,
        }
        .map(|share| share.min(1.0) as f32)
    }
}

impl Pieces {
    /// For a key format: the folded names of the slots in these rows, and the names that the model lacks.
    pub(crate) fn slots(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        let (mut seen, mut unknown) = Default::default();
        for (_, piece) in &self.0 {
            if let Piece::Text(run, TextParser::Keyed(parser)) = piece {
                run.rows().for_each(|(row, _)| parser.inspect(row, &mut seen, &mut unknown));
            }
        }
        (seen, unknown)
    }
}

impl Chunk for Pieces {
    fn rows(&self) -> usize {
        self.0.iter().map(|(_, piece)| piece.rows()).sum()
    }

    fn parse(&self, batch: &mut Batch, bad: &mut Vec<BadRow>) {
        let (mut splitter, mut counts, mut text) = (Splitter::default(), Vec::new(), Vec::new());
        for (name, piece) in &self.0 {
            let mut close = |written, line, batch: &mut Batch| {
                if let Err(cause) = close_row(written, batch) {
                    bad.push(BadRow::new(&**name, line, cause));
                }
            };
            match piece {
                Piece::Text(run, TextParser::Table(table)) => {
                    let (sheet, layout) = &**table;
                    for (text, from, line) in run.rows_in_block() {
                        if !layout.kept.is_empty() {
                            let cells = splitter.split_verbatim(&text[from..], sheet.separator).ok();
                            let cell =
                                |column| cells.as_ref().filter(|cells| column < cells.len()).map(|c| c.cell(column));
                            let kept = layout.kept.iter().map(|&column| cell(column).unwrap_or_default());
                            kept.for_each(|cell| batch.push_kept(&String::from_utf8_lossy(cell)));
                        }
                        let written = sheet
                            .split(text, from, &mut splitter)
                            .and_then(|mut cells| layout.write(&mut cells, batch));
                        close(written, line, batch);
                    }
                }
                Piece::Text(run, TextParser::Keyed(parser)) => {
                    for (row, line) in run.rows() {
                        parser.keep(row, &mut text, batch);
                        close(parser.write(row, &mut counts, batch), line, batch);
                    }
                }
                Piece::Typed(slice, layout) => {
                    let (mut kept, mut cells) = (String::new(), Block::new(&*slice.batch, slice.rows.end, &mut text));
                    for (row, line) in slice.rows.clone().zip(slice.before + 1..) {
                        cells.go_to(row);
                        for &column in &layout.kept {
                            batch.push_kept(joined(&mut cells, column, &mut kept));
                        }
                        close(layout.write(&mut cells, batch), line, batch);
                    }
                }
            }
        }
    }
}

impl Piece {
    fn rows(&self) -> usize {
        match self {
            Self::Text(run, _) => run.len(),
            Self::Typed(slice, _) => slice.rows.len(),
        }
    }
}

/// A name that nothing needs, such as the label's while scoring, may still be a slip.
fn note_absent_names(options: &Options, columns: &[String], notes: &mut Vec<String>) {
    let places = Names::new(columns, "column");
    let named = options.label.iter().map(|name| ("--label", name));
    let named = named.chain(options.ignore.iter().map(|name| ("--ignore", name)));
    let absent = named.filter(|(_, name)| places.similar(name).is_empty());
    notes.extend(absent.map(|(flag, name)| format!("{flag} names `{name}`, which is no column here")));
}

/// Ends the open row with the weight that writing it gave, or skips it.
#[inline]
pub(crate) fn close_row(written: Result<f32, Cause>, batch: &mut Batch) -> Result<(), Cause> {
    let keys = batch.keys().len() - batch.ends().last().map_or(0, |&end| end as usize);
    match written {
        Ok(weight) if keys <= ROW_KEYS_MAX => {
            batch.end_row(weight);
            Ok(())
        }
        _ => {
            batch.skip_row();
            written.and_then(|_| Err(format!("the row has more keys than the limit of {ROW_KEYS_MAX}")))
        }
    }
}

/// The values of a typed cell, with spaces between them.
fn joined<'a>(cells: &mut impl Cells, column: usize, text: &'a mut String) -> &'a str {
    text.clear();
    let _ = cells.each(column, |value| {
        text.extend([&*String::from_utf8_lossy(value), " "]);
        Ok(())
    });
    text.pop();
    text
}
