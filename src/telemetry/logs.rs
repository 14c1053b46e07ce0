//! Log lines on standard error, in the two formats of Kubernetes' components.

mod output;

use std::{
    error::Error,
    fmt, io,
    sync::atomic::{AtomicU64, Ordering},
};

use jiff::Timestamp;
use prometheus::IntCounter;
use serde_json::Value;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
    span,
};
use tracing_subscriber::{
    Layer, Registry,
    layer::{Context, SubscriberExt},
};

use crate::model::printable;
use output::{Flush, Output};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogSettings {
    /// The value of `--v`.
    pub verbosity: u32,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

const DEBUG_VERBOSITY: u32 = 2;
const TRACE_VERBOSITY: u32 = 5;

/// Sends this crate's events to standard error, and counts those that have to be dropped. Only the first call has an
/// effect.
pub fn init(settings: LogSettings, dropped: IntCounter) -> Flush {
    let (output, flush) = Output::start(io::stderr(), dropped);
    tracing::subscriber::set_global_default(subscriber(settings, move |line| output.write(line))).ok();
    flush
}

/// `write` says whether it took the line.
fn subscriber(settings: LogSettings, write: impl Fn(&str) -> bool + Send + Sync + 'static) -> impl Subscriber {
    let level = match settings.verbosity {
        ..DEBUG_VERBOSITY => Level::INFO,
        DEBUG_VERBOSITY..TRACE_VERBOSITY => Level::DEBUG,
        TRACE_VERBOSITY.. => Level::TRACE,
    };
    Registry::default().with(Lines { level, format: settings.format, write, dropped: AtomicU64::new(0) })
}

struct Lines<W> {
    level: Level,
    format: LogFormat,
    write: W,
    /// The lines dropped since the last one that was taken.
    dropped: AtomicU64,
}

impl<W: Fn(&str) -> bool + 'static> Layer<Registry> for Lines<W> {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, Registry>) -> bool {
        // Libraries log whole requests and replies, which may hold secrets.
        let ours = metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"));
        ours && *metadata.level() <= self.level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level.into())
    }

    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, Registry>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, context: Context<'_, Registry>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, Registry>) {
        let mut fields = Fields::default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            for (name, value) in span.extensions().get::<Fields>().into_iter().flat_map(|fields| &fields.pairs) {
                fields.set(name, value.clone());
            }
        }
        event.record(&mut fields);
        let dropped = self.dropped.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            fields.set("dropped_lines", dropped.into());
        }
        let line = Line { time: Timestamp::now(), metadata: event.metadata(), fields };
        let text = match self.format {
            LogFormat::Text => line.text(),
            LogFormat::Json => line.json(),
        };
        if !(self.write)(&one_line(&text)) {
            self.dropped.fetch_add(dropped + 1, Ordering::Relaxed);
        }
    }
}

#[derive(Default)]
struct Fields {
    message: Value,
    pairs: Vec<(&'static str, Value)>,
}

impl Fields {
    fn set(&mut self, name: &'static str, value: Value) {
        let name = match name {
            "message" => return self.message = value,
            "error" => "err",
            name => name,
        };
        self.pairs.retain(|(earlier, _)| *earlier != name);
        self.pairs.push((name, value));
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        // JSON has no number for an infinity or NaN.
        self.set(field.name(), if value.is_finite() { value.into() } else { value.to_string().into() });
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value.into());
    }

    fn record_error(&mut self, field: &Field, error: &(dyn Error + 'static)) {
        let causes: Vec<_> = anyhow::Chain::new(error).map(ToString::to_string).collect();
        self.set(field.name(), causes.join(": ").into());
    }
}

struct Line {
    time: Timestamp,
    metadata: &'static Metadata<'static>,
    fields: Fields,
}

impl Line {
    /// klog's layout, which log collectors already parse.
    fn text(&self) -> String {
        let severity = match *self.metadata.level() {
            Level::ERROR => 'E',
            Level::WARN => 'W',
            _ => 'I',
        };
        let time = self.time.strftime("%m%d %H:%M:%S%.6f");
        let mut line = format!("{severity}{time} {:7} {}] {}", std::process::id(), self.caller(), self.fields.message);
        line.extend(self.fields.pairs.iter().map(|(name, value)| format!(" {name}={value}")));
        line
    }

    fn json(&self) -> String {
        let (level, verbosity) = match *self.metadata.level() {
            Level::ERROR => ("error", 0),
            Level::WARN => ("warning", 0),
            Level::INFO => ("info", 0),
            Level::DEBUG => ("info", DEBUG_VERBOSITY),
            Level::TRACE => ("info", TRACE_VERBOSITY),
        };
        let millis = self.time.as_microsecond() as f64 / 1000.0;
        let (caller, message) = (Value::from(self.caller()), &self.fields.message);
        let mut line =
            format!(r#"{{"ts":{millis:.3},"caller":{caller},"msg":{message},"v":{verbosity},"level":"{level}""#);
        line.extend(self.fields.pairs.iter().map(|(name, value)| format!(r#","{name}":{value}"#)));
        line + "}"
    }

    fn caller(&self) -> String {
        let file = self.metadata.file().unwrap_or_default().trim_start_matches("src/");
        format!("{file}:{}", self.metadata.line().unwrap_or_default())
    }
}

/// Ends the line, and escapes what JSON's quoting leaves in although terminals and line splitters act on it.
fn one_line(text: &str) -> String {
    printable::replace_active(text, |character| format!("\\u{:04x}", u32::from(character))) + "\n"
}

#[cfg(test)]
mod tests;
