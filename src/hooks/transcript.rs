//! Keeps the file that a hook's `transcript_path` names. It holds the orchestrator's conversation as JSON Lines, in the
//! form that hooks for Claude Code read.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::config::Home;
use crate::journal::{self, Selection, SessionJournal};
use crate::messages::{AgentId, Entry, MessageKind, Seq};

pub struct TranscriptFile {
    path: PathBuf,
    /// The last entry that the file covers.
    written: Mutex<Seq>,
}

impl TranscriptFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, written: Mutex::new(Seq::START) }
    }

    /// Appends what has happened since the last call, and returns the file's path.
    pub fn bring_up_to_date(&self, log: &SessionJournal) -> journal::Result<&Path> {
        let mut written = self.written.lock();
        let after = if self.path.exists() { *written } else { Seq::START };
        let mut lines = String::new();
        log.scan(Selection::Agent(&AgentId::orchestrator(), after), |record| {
            *written = record.seq;
            if let Some((role, content)) = message(record.entry) {
                let line = json!({"type": role, "sessionId": log.session(), "message": {"role": role, "content": content}});
                lines += &format!("{line}\n");
            }
        })?;
        // Most hooks do not read the file, so one that cannot be written is no reason not to run them.
        if let Err(error) = self.write(&lines, after) {
            tracing::warn!(%error, "the transcript for hooks could not be written");
            *written = Seq::START;
        }
        Ok(&self.path)
    }

    fn write(&self, lines: &str, after: Seq) -> io::Result<()> {
        Home::create_private(self.path.parent().unwrap_or(&self.path))?;
        let is_new = after == Seq::START;
        OpenOptions::new()
            .create(true)
            .write(true)
            .append(!is_new)
            .truncate(is_new)
            .open(&self.path)?
            .write_all(lines.as_bytes())
    }
}

/// Returns the role and the content of the message that an entry stands for.
fn message(entry: Entry) -> Option<(&'static str, Value)> {
    match entry {
        Entry::Message { kind: MessageKind::Prompt | MessageKind::Interjection, text, .. } => {
            Some(("user", text.into()))
        }
        Entry::Replied { reply, .. } => {
            let text = (!reply.text.is_empty()).then(|| json!({"type": "text", "text": reply.text}));
            let calls = reply.calls.iter().map(|call| {
                let input: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
                json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
            });
            Some(("assistant", text.into_iter().chain(calls).collect()))
        }
        Entry::CallFinished { call, result, .. } => Some((
            "user",
            json!([{"type": "tool_result", "tool_use_id": call, "content": result.text, "is_error": !result.ok}]),
        )),
        _ => None,
    }
}
