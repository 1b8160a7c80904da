//! Carries out hakase's two kinds of work with a language server: finding the errors that an edit has introduced, and
//! asking about a place in a file.
//!
//! A document is open only during one piece of work. The server then never holds a text that a command has since changed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::connection::{Connection, Lost};
use super::{Diagnostic, Document, Edit, uri_of};
use crate::config::LanguageServerConfig;
use crate::messages::text::one_line;

/// A server that has just started begins to load the project within this time.
const START_SILENCE: Duration = Duration::from_millis(200);
/// A server that sends diagnostics by itself marks no end. It is done once it has been silent for this long.
const PUSH_SILENCE: Duration = Duration::from_millis(400);
/// Some servers send nothing if the diagnostics are as they were.
const CHANGE_PATIENCE: Duration = Duration::from_millis(1_500);
/// The server is told that files have changed on disk, or have been deleted, with these numbers.
const CHANGED: u8 = 2;
const DELETED: u8 = 3;

pub struct Session {
    pub connection: Connection,
    /// Whether diagnostics can be asked for. Otherwise the server sends them by itself.
    can_pull: bool,
    version: u64,
}

impl Session {
    pub async fn initialize(
        mut connection: Connection,
        config: &LanguageServerConfig,
        workspace: &Path,
    ) -> Result<Self, Lost> {
        let root = uri_of(workspace);
        let params = json!({
            "processId": null,
            "rootUri": root,
            "workspaceFolders": [{"uri": root, "name": "workspace"}],
            "initializationOptions": config.initialization_options,
            "capabilities": {
                "window": {"workDoneProgress": true},
                "workspace": {"configuration": !config.settings.is_null()},
                "textDocument": {"diagnostic": {}, "publishDiagnostics": {"versionSupport": true}, "rename": {}},
            },
        });
        let answer = connection.request("initialize", params).await?;
        let answer = answer.map_err(|refusal| Lost(format!("has refused to start: {refusal}")))?;
        connection.notify("initialized", json!({})).await?;
        connection.settle(START_SILENCE).await?;
        Ok(Self {
            connection,
            can_pull: answer["capabilities"]["diagnosticProvider"].is_object(),
            version: 0,
        })
    }

    pub async fn tell_of_changes(&mut self, paths: Vec<PathBuf>) -> Result<(), Lost> {
        let change = |path: &PathBuf| json!({"uri": uri_of(path), "type": if path.exists() { CHANGED } else { DELETED }});
        if paths.is_empty() {
            return Ok(());
        }
        self.connection
            .notify(
                "workspace/didChangeWatchedFiles",
                json!({"changes": Vec::from_iter(paths.iter().map(change))}),
            )
            .await
    }

    /// Returns the errors that the files have after these edits, and did not have before.
    pub async fn new_errors(&mut self, edits: &[Edit]) -> Result<Vec<Diagnostic>, Lost> {
        for edit in edits {
            self.open(&edit.before).await?;
        }
        let mut before = Vec::new();
        for edit in edits {
            before.push(self.errors_in(&edit.before.path, Duration::MAX).await?);
        }
        for Edit { before: Document { path, .. }, after } in edits {
            self.version += 1;
            self.connection.published.remove(&uri_of(path));
            let document = json!({"uri": uri_of(path), "version": self.version});
            self.connection
                .notify(
                    "textDocument/didChange",
                    json!({"textDocument": document, "contentChanges": [{"text": after}]}),
                )
                .await?;
        }
        let mut introduced = Vec::new();
        for (edit, before) in edits.iter().zip(before) {
            let after = self.errors_in(&edit.before.path, CHANGE_PATIENCE).await?;
            introduced.extend(
                before.zip(after).into_iter().flat_map(|(before, after)| only_new(edit, before, after)),
            );
        }
        for edit in edits {
            self.close(&edit.before.path).await?;
        }
        Ok(introduced)
    }

    /// Sends a request while this document is open.
    pub async fn ask(
        &mut self,
        document: &Document,
        method: &str,
        params: Value,
    ) -> Result<Result<Value, String>, Lost> {
        self.open(document).await?;
        // Some servers load the project only once a file is open, and answer from a part of it meanwhile.
        self.errors_in(&document.path, CHANGE_PATIENCE).await?;
        let answer = self.connection.request(method, params).await?;
        self.close(&document.path).await?;
        Ok(answer)
    }

    async fn open(&mut self, Document { path, language, text }: &Document) -> Result<(), Lost> {
        self.connection.settle(Duration::ZERO).await?;
        self.version += 1;
        self.connection.published.remove(&uri_of(path));
        let document =
            json!({"uri": uri_of(path), "languageId": language, "version": self.version, "text": text});
        self.connection.notify("textDocument/didOpen", json!({"textDocument": document})).await
    }

    async fn close(&mut self, path: &Path) -> Result<(), Lost> {
        self.connection.notify("textDocument/didClose", json!({"textDocument": {"uri": uri_of(path)}})).await
    }

    /// Returns the errors of an open document, or `None` if the server does not say within `patience`.
    async fn errors_in(&mut self, path: &Path, patience: Duration) -> Result<Option<Vec<Diagnostic>>, Lost> {
        let uri = uri_of(path);
        let items = if self.can_pull {
            let report = self
                .connection
                .request("textDocument/diagnostic", json!({"textDocument": {"uri": uri}}))
                .await?;
            report.unwrap_or_default()["items"].clone()
        } else {
            while !self.connection.published.contains_key(&uri) {
                if !self.connection.handle_next(patience).await? {
                    return Ok(None);
                }
            }
            self.connection.settle(PUSH_SILENCE).await?;
            self.connection
                .published
                .get(&uri)
                .map(|params| params["diagnostics"].clone())
                .unwrap_or_default()
        };
        let is_error = |item: &&Value| item["severity"].as_u64().is_none_or(|severity| severity == 1);
        let diagnostic = |item: &Value| Diagnostic {
            path: path.to_owned(),
            line: item["range"]["start"]["line"].as_u64().unwrap_or(0) as usize + 1,
            message: one_line(item["message"].as_str().unwrap_or_default(), 300),
        };
        Ok(items.as_array().map(|items| items.iter().filter(is_error).map(diagnostic).collect()))
    }
}

/// Returns the errors in `after` that no error in `before` stands for. An edit moves lines, so an error is first matched
/// by its message and the text of its line, and then by its message alone.
fn only_new(edit: &Edit, mut before: Vec<Diagnostic>, mut after: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let old_lines: Vec<&str> = edit.before.text.lines().collect();
    let new_lines: Vec<&str> = edit.after.lines().collect();
    for needs_same_line in [true, false] {
        after.retain(|error| {
            let is_same = |old: &Diagnostic| {
                old.message == error.message
                    && (!needs_same_line || old_lines.get(old.line - 1) == new_lines.get(error.line - 1))
            };
            before.iter().position(is_same).map(|index| before.swap_remove(index)).is_none()
        });
    }
    after
}
