//! Turning Oarlock's `tracing` events into lines.

use std::fmt;
use std::io::Write;
use std::sync::{LazyLock, Mutex};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

use super::lock;

/// The `event` that moves a progress bar to its field `done`, or without that field removes the bar.
pub(super) const BAR: &str = "bar";
/// The `event` that stands in for a bar.
pub(super) const PROGRESS: &str = "progress";

/// The form of a log's lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LogFormat {
    /// Sentences.
    #[default]
    Plain,
    /// One object a line, with `time`, `level`, `member`, `message` and the event's own fields.
    Json,
}

type Bar = Box<dyn Fn(Option<(f64, &str)>) + Send + Sync>;

/// A `tracing` subscriber that writes Oarlock's events as the command line does, and ignores all others.
///
/// A job with a `log_format` runs under one. A program that has a subscriber of its own needs neither.
#[must_use]
pub struct Log {
    format: LogFormat,
    write: Box<dyn Fn(&str) + Send + Sync>,
    bar: Option<Bar>,
    named: bool,
    /// From the last span that named one. It outlasts the span, because a run's error is logged after the run.
    member: Mutex<Option<Value>>,
}

impl Log {
    /// A log on standard error. One that is closed is no reason to end a job.
    pub fn new(format: LogFormat) -> Self {
        // While there is only one subscriber, `tracing` turns an event off for all threads if the first thread to reach
        // it has none. A job without a log would silence that of a job on another thread.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        // One write for each line, as the members of a cluster may share the file.
        let write = |line: &str| drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
        Self { format, write: Box::new(write), bar: None, named: true, member: Mutex::default() }
    }

    /// Gives each line to `write`, without its line end.
    pub fn write_with(self, write: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { write: Box::new(write), ..self }
    }

    /// In place of lines of progress, gives `draw` the share of the job that is done and a caption; at the end, `None`.
    pub fn bar(self, draw: impl Fn(Option<(f64, &str)>) + Send + Sync + 'static) -> Self {
        Self { bar: Some(Box::new(draw)), ..self }
    }

    /// Whether the plain lines of a cluster's member start with its name. By default they do.
    pub fn named(self, named: bool) -> Self {
        Self { named, ..self }
    }

    fn line(&self, level: Level, mut fields: Map<String, Value>) -> String {
        let member = fields.remove("member").or_else(|| lock(&self.member).clone());
        let message = fields.remove("message").unwrap_or_default();
        if self.format == LogFormat::Plain {
            let name = member.as_ref().and_then(Value::as_str).filter(|_| self.named).map(|name| format!("[{name}] "));
            let kind = [(Level::ERROR, "error: "), (Level::WARN, "warning: ")].into_iter().find(|kind| kind.0 == level);
            let text = format!("{}{}", kind.map_or("", |kind| kind.1), message.as_str().unwrap_or_default());
            let name = name.unwrap_or_default();
            return printable(&format!("{name}{}", text.replace('\n', &format!("\n{name}"))));
        }
        let leading = [
            (
                "time",
                humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string().into(),
            ),
            ("level", level.as_str().to_lowercase().into()),
            ("member", member.unwrap_or("local".into())),
            ("message", message),
        ];
        let pairs = leading
            .iter()
            .map(|(name, value)| (*name, value))
            .chain(fields.iter().map(|(name, value)| (&**name, value)));
        format!(
            "{{{}}}",
            pairs.map(|(name, value)| format!("{}:{value}", Value::from(name))).collect::<Vec<_>>().join(",")
        )
    }
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("oarlock")
    }

    fn event(&self, event: &Event<'_>) {
        let (mut fields, level) = (Fields::default(), *event.metadata().level());
        event.record(&mut fields);
        let text = |name| fields.0.get(name).and_then(Value::as_str);
        match (&self.bar, text("event")) {
            (Some(draw), Some(BAR)) => draw(fields.0.get("done").and_then(Value::as_f64).zip(text("message"))),
            (Some(_), Some(PROGRESS)) => {}
            _ if level <= Level::INFO => (self.write)(&self.line(level, fields.0)),
            _ => {}
        }
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut fields = Fields::default();
        span.record(&mut fields);
        if let Some(member) = fields.0.remove("member") {
            *lock(&self.member) = Some(member);
        }
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").field("format", &self.format).finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

/// Escapes control characters. Names and cells come from users' files, and must not steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .flat_map(|character| match character {
            '\n' | '\t' => vec![character],
            _ if character.is_control() => character.escape_default().collect(),
            _ => vec![character],
        })
        .collect()
}
