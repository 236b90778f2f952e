//! Paddle's `DataFeedDesc`, in protobuf text.

use oarlock_core::{Result, error};
use serde::{Deserialize, Serialize};

use crate::cause::Shown;
use crate::limits::{COLUMNS_MAX, ROW_KEYS_MAX};

const FEED_NAMES: [&str; 3] = ["MultiSlotDataFeed", "MultiSlotInMemoryDataFeed", "SlotRecordInMemoryDataFeed"];

/// Paddle's settings for its own threads and trainers, which do not change what a row holds.
const UNUSED_FIELDS: [&str; 6] =
    ["thread_num", "rank_offset", "pv_batch_size", "input_type", "graph_config", "uid_slot"];

/// A Paddle `DataFeedDesc`: the slots of a `multislot` file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeedDesc {
    batch_size: Option<usize>,
    pipe_command: String,
    slots: Vec<FeedSlot>,
}

/// One `count value ...` group of a row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FeedSlot {
    pub(crate) name: String,
    pub(crate) is_float: bool,
    pub(crate) is_dense: bool,
    pub(crate) is_used: bool,
    /// The values in a row, where `shape` gives their number.
    pub(crate) width: Option<usize>,
}

/// A line, and what is wrong on it.
type Fault = (usize, String);

impl FeedDesc {
    /// Parses protobuf text. Messages call it `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text.trim_start_matches('\u{feff}'), line: 1 };
        let feed = parser.message(None, 0).and_then(|fields| Self::from_fields(&fields));
        feed.map_err(|(line, cause)| error!(Usage, "{name}:{line}: {cause}"))
    }

    /// The `batch_size`, if the description states one.
    pub fn batch_size(&self) -> Option<usize> {
        self.batch_size
    }

    /// A description is data, so its command runs only if the user gives it too. Another command replaces it.
    pub(crate) fn check_command(&self, given: Option<&str>) -> Result<()> {
        match (self.pipe_command.trim(), given) {
            ("" | "cat", _) | (_, Some(_)) => Ok(()),
            (command, None) => Err(error!(
                Usage,
                "the feed description has the pipe_command {}; repeat it with --pipe-command to run it",
                Shown(command.as_bytes())
            )),
        }
    }

    /// The groups of a row that opens with `prefixes`.
    pub(crate) fn row(&self, prefixes: &[String]) -> Vec<FeedSlot> {
        let prefixes = prefixes.iter().map(|name| FeedSlot { name: name.clone(), ..FeedSlot::default() });
        prefixes.chain(self.slots.iter().cloned()).collect()
    }

    fn from_fields(fields: &[Field]) -> Result<Self, Fault> {
        let mut feed = Self { batch_size: None, pipe_command: String::new(), slots: Vec::new() };
        for field in fields {
            match field.name {
                "name" if FEED_NAMES.contains(&field.text()?) => {}
                "name" => return Err(field.fault(&format!("is none of {}", FEED_NAMES.join(", ")))),
                "batch_size" => {
                    let size = field.text()?.parse().ok().filter(|&size| size > 0);
                    feed.batch_size = Some(size.ok_or_else(|| field.fault("is not a positive number"))?);
                }
                "pipe_command" => feed.pipe_command = field.text()?.into(),
                "multi_slot_desc" => field.fields()?.iter().try_for_each(|field| feed.add_slot(field))?,
                _ => field.skip()?,
            }
        }
        if feed.slots.is_empty() {
            return Err((1, "the description has no `multi_slot_desc` with `slots`".into()));
        }
        Ok(feed)
    }

    fn add_slot(&mut self, entry: &Field) -> Result<(), Fault> {
        if entry.name != "slots" {
            return entry.skip();
        }
        let (mut slot, mut has_type, mut shape) = (FeedSlot::default(), false, Vec::new());
        for field in entry.fields()? {
            match field.name {
                "name" => slot.name = field.text()?.into(),
                "type" if matches!(field.text()?, "uint64" | "float") => {
                    (slot.is_float, has_type) = (field.text()? == "float", true);
                }
                "type" => return Err(field.fault("is neither \"uint64\" nor \"float\"")),
                "is_dense" => slot.is_dense = field.truth()?,
                "is_used" => slot.is_used = field.truth()?,
                "shape" => shape.push(field.text()?.parse::<i32>().map_err(|_| field.fault("is not a whole number"))?),
                _ => field.skip()?,
            }
        }
        // A leading -1 is the batch. One in another place stands for a size that only the rows tell.
        let sizes = shape.strip_prefix(&[-1]).unwrap_or(&shape);
        if !sizes.is_empty() && sizes.iter().all(|&size| size > 0) {
            slot.width = Some(sizes.iter().fold(1usize, |width, &size| width.saturating_mul(size as usize)));
        }
        if slot.name.is_empty() || !has_type {
            return Err(entry.fault("needs a `name` and a `type`"));
        }
        if self.slots.iter().any(|other| other.name == slot.name) {
            return Err(entry.fault(&format!("repeats the name {}", Shown(slot.name.as_bytes()))));
        }
        if self.slots.len() == COLUMNS_MAX || slot.width > Some(ROW_KEYS_MAX) {
            return Err(entry.fault(&format!("is past the limit of {COLUMNS_MAX} slots of {ROW_KEYS_MAX} values")));
        }
        self.slots.push(slot);
        Ok(())
    }
}

struct Field<'a> {
    name: &'a str,
    line: usize,
    content: Content<'a>,
}

enum Content<'a> {
    Text(String),
    Message(Vec<Field<'a>>),
}

impl Field<'_> {
    fn text(&self) -> Result<&str, Fault> {
        match &self.content {
            Content::Text(text) => Ok(text),
            Content::Message(_) => Err(self.fault("takes a value, not braces")),
        }
    }

    fn fields(&self) -> Result<&[Field<'_>], Fault> {
        match &self.content {
            Content::Message(fields) => Ok(fields),
            Content::Text(_) => Err(self.fault("takes braces, not a value")),
        }
    }

    fn truth(&self) -> Result<bool, Fault> {
        match self.text()? {
            "true" | "True" | "t" | "1" => Ok(true),
            "false" | "False" | "f" | "0" => Ok(false),
            _ => Err(self.fault("is neither true nor false")),
        }
    }

    fn skip(&self) -> Result<(), Fault> {
        if UNUSED_FIELDS.contains(&self.name) { Ok(()) } else { Err(self.fault("is not a known field here")) }
    }

    fn fault(&self, complaint: &str) -> Fault {
        (self.line, format!("{} {complaint}", Shown(self.name.as_bytes())))
    }
}

struct Parser<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Parser<'a> {
    /// The fields up to `close`, or up to the end of the text.
    fn message(&mut self, close: Option<char>, depth: usize) -> Result<Vec<Field<'a>>, Fault> {
        const DEPTH_MAX: usize = 8;
        if depth > DEPTH_MAX {
            return Err((self.line, "the braces are nested too deeply".into()));
        }
        let mut fields = Vec::new();
        while self.peek() != close {
            let (line, name) = (self.line, self.word("a field's name")?);
            self.eat(':');
            let is_list = self.eat('[');
            while !(is_list && self.eat(']')) {
                fields.push(Field { name, line, content: self.content(depth)? });
                if !is_list {
                    break;
                }
                self.eat(',');
            }
            let _ = self.eat(',') || self.eat(';');
        }
        close.map(|close| self.eat(close));
        Ok(fields)
    }

    fn content(&mut self, depth: usize) -> Result<Content<'a>, Fault> {
        for (open, close) in [('{', '}'), ('<', '>')] {
            if self.eat(open) {
                return self.message(Some(close), depth + 1).map(Content::Message);
            }
        }
        if !matches!(self.peek(), Some('"' | '\'')) {
            return self.word("a value").map(|word| Content::Text(word.into()));
        }
        let mut bytes = Vec::new();
        while let Some(quote @ ('"' | '\'')) = self.peek() {
            self.string(quote as u8, &mut bytes).ok_or((self.line, "a string is not closed".into()))?;
        }
        Ok(Content::Text(String::from_utf8_lossy(&bytes).into()))
    }

    /// Protobuf writes the bytes of other alphabets in octal.
    fn string(&mut self, quote: u8, bytes: &mut Vec<u8>) -> Option<()> {
        let mut rest = &self.rest.as_bytes()[1..];
        while *rest.first()? != quote {
            let (byte, length) = match *rest {
                [b'\n', ..] => return None,
                [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                    ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
                }
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte, ..] => (byte, 2),
                _ => (rest[0], 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        self.rest = &self.rest[self.rest.len() - rest.len() + 1..];
        Some(())
    }

    fn word(&mut self, expected: &str) -> Result<&'a str, Fault> {
        self.peek();
        let rest =
            self.rest.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || "_+-.".contains(letter));
        let word = &self.rest[..self.rest.len() - rest.len()];
        if word.is_empty() {
            let found = rest.lines().next().map_or("the end".into(), |line| Shown(line.as_bytes()).to_string());
            return Err((self.line, format!("expected {expected}, found {found}")));
        }
        self.rest = rest;
        Ok(word)
    }

    fn eat(&mut self, mark: char) -> bool {
        let found = self.peek() == Some(mark);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    /// The next character that is neither a space nor part of a comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            let rest = self.rest.trim_start();
            self.line += self.rest[..self.rest.len() - rest.len()].matches('\n').count();
            self.rest = rest;
            if !rest.starts_with('#') {
                return rest.chars().next();
            }
            self.rest = rest.trim_start_matches(|letter| letter != '\n');
        }
    }
}
