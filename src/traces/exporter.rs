//! Sends the spans of a session's current turn to a collector, as OTLP over HTTP with JSON.
//!
//! A file notes the last entry whose span the collector has accepted. After a crash or an outage, the spans that follow
//! it are built again from the journal.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::spans::{SpanBuilder, attribute};
use crate::config::{Config, TraceConfig};
use crate::journal::{self, Journal, Selection, SessionInfo};
use crate::messages::{Seq, SessionId};
use crate::web::{Clients, root_cause};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The most entries whose spans go into one request.
const ENTRIES_IN_BATCH: i64 = 500;

pub struct Exporter {
    config: TraceConfig,
    clients: Clients,
    journal: Journal,
    session: SessionId,
    builder: SpanBuilder,
    /// The last entry that the builder has been given.
    read: Seq,
    /// The spans of the entries up to `read` that the collector has yet to accept.
    unsent: Vec<Value>,
    /// The last entry whose span had been accepted before this run.
    sent_earlier: Seq,
    cursor_file: PathBuf,
}

impl Exporter {
    /// Returns the exporter for a run, unless no collector is set.
    pub fn of_run(
        config: &Config,
        journal: &Journal,
        session: &SessionInfo,
    ) -> journal::Result<Option<Self>> {
        let Some(traces) = &config.traces else { return Ok(None) };
        let (opened, _) = journal.last_turn(&session.id)?;
        let cursor_file = journal.home().trace_cursor(&session.id);
        let cursor = fs::read_to_string(&cursor_file).ok().and_then(|text| text.parse().ok());
        Ok(Some(Self {
            config: traces.clone(),
            clients: Clients::for_service(&config.network),
            journal: journal.clone(),
            session: session.id.clone(),
            builder: SpanBuilder::new(session, opened, &config.models, traces.captures_content),
            read: Seq(opened.0 - 1),
            unsent: Vec::new(),
            sent_earlier: cursor.map_or(Seq::START, Seq),
            cursor_file,
        }))
    }

    /// Sends every span that has ended and has not been sent. The error is a clause that says why some are left. This may
    /// be cancelled at any point, and the next call goes on from there.
    pub async fn send_ended(&mut self) -> Result<(), String> {
        let last = self.journal.last_seq(&self.session).map_err(|error| error.to_string())?;
        loop {
            if !self.unsent.is_empty() {
                self.post().await?;
                self.unsent.clear();
                // Without this note, the spans are only sent once more after a crash.
                let _ = fs::write(&self.cursor_file, self.read.0.to_string());
            }
            if self.read >= last {
                return Ok(());
            }
            self.read_up_to(last.min(Seq(self.read.0 + ENTRIES_IN_BATCH)))
                .map_err(|error| error.to_string())?;
        }
    }

    fn read_up_to(&mut self, last: Seq) -> journal::Result<()> {
        for record in self.journal.read(&self.session, Selection::Between(self.read, last))? {
            let is_new = record.seq > self.sent_earlier;
            self.unsent.extend(self.builder.apply(record).filter(|_| is_new));
        }
        self.read = last;
        Ok(())
    }

    async fn post(&self) -> Result<(), String> {
        let TraceConfig { endpoint, headers, resource, .. } = &self.config;
        let resource: Value =
            resource.iter().map(|(key, value)| attribute(key, &value.as_str().into())).collect();
        let scope = json!({"name": "hakase", "version": env!("CARGO_PKG_VERSION")});
        let body = json!({"resourceSpans": [{
            "resource": {"attributes": resource},
            "scopeSpans": [{"scope": scope, "spans": self.unsent}],
        }]});
        let request = self.clients.for_url(endpoint)?.post(endpoint.clone()).timeout(REQUEST_TIMEOUT);
        let request =
            request.headers(headers.clone()).header(CONTENT_TYPE, "application/json").body(body.to_string());
        let origin = self.config.origin();
        match request.send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("{origin} answers {}", response.status())),
            Err(error) => Err(format!("{origin} cannot be reached ({})", root_cause(&error))),
        }
    }
}
