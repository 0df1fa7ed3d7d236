//! Capturing `tracing` output from every thread.

use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, Once, Weak};

use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber, span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

type Entries = Mutex<Vec<LogEntry>>;

static CAPTURES: Mutex<Vec<Weak<Entries>>> = Mutex::new(Vec::new());

/// An event, or the start of a span.
#[derive(Clone, Debug)]
pub struct LogEntry {
    /// Its level.
    pub level: Level,
    /// The span's name, or `None` for an event.
    pub span: Option<&'static str>,
    /// The message and the fields, as `name=value` pairs.
    pub text: String,
}

/// Everything logged at `DEBUG` or above while this lives.
///
/// The watchdog logs from its own thread, so the capture is of the whole process, parallel tests
/// included. Search it for something unique, such as the test's lock name.
#[derive(Debug)]
pub struct Logs(Arc<Entries>);

impl Logs {
    /// Starts capturing. The first call installs the global subscriber.
    pub fn capture() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let subscriber = tracing_subscriber::registry()
                .with(LevelFilter::DEBUG)
                .with(Recorder);
            tracing::subscriber::set_global_default(subscriber)
                .expect("no other global subscriber");
        });
        let entries = Arc::default();
        CAPTURES.lock().unwrap().push(Arc::downgrade(&entries));
        Self(entries)
    }

    /// The events and spans that mention `text`.
    pub fn containing(&self, text: &str) -> Vec<LogEntry> {
        let entries = self.0.lock().unwrap();
        entries
            .iter()
            .filter(|entry| entry.text.contains(text))
            .cloned()
            .collect()
    }

    /// The texts of the events that mention `text`, at `level` or a more severe one.
    pub fn at_least(&self, level: Level, text: &str) -> Vec<String> {
        let entries = self.containing(text).into_iter();
        let events = entries.filter(|entry| entry.span.is_none() && entry.level <= level);
        events.map(|entry| entry.text).collect()
    }
}

struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        record(event.metadata(), |visitor| event.record(visitor));
    }

    fn on_new_span(&self, span: &span::Attributes<'_>, _: &span::Id, _: Context<'_, S>) {
        record(span.metadata(), |visitor| span.record(visitor));
    }
}

fn record(metadata: &Metadata<'static>, visit: impl FnOnce(&mut dyn tracing::field::Visit)) {
    let mut captures = CAPTURES.lock().unwrap();
    captures.retain(|capture| capture.strong_count() > 0);
    let listening: Vec<_> = captures.iter().filter_map(Weak::upgrade).collect();
    drop(captures);
    if listening.is_empty() {
        return;
    }
    let mut text = String::new();
    visit(&mut |field: &Field, value: &dyn fmt::Debug| {
        let _ = write!(text, "{field}={value:?} ");
    });
    let span = metadata.is_span().then(|| metadata.name());
    let entry = LogEntry {
        level: *metadata.level(),
        span,
        text,
    };
    for entries in listening {
        entries.lock().unwrap().push(entry.clone());
    }
}
