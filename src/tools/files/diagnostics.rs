//! Tells the model of the errors that its edit has introduced, as a language server finds them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::syntax::EditedFile;
use crate::lsp::{Diagnostic, Document, Edit, LanguageServer};
use crate::messages::text::count;
use crate::tools::ToolContext;

/// An edit waits this long for its errors.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_SHOWN: usize = 10;

/// Returns the note that follows an edit's result. It is empty if there is no new error, or if no server has answered.
pub async fn describe_new_errors(context: &ToolContext, files: Vec<EditedFile>) -> String {
    let mut by_server: Vec<(&Arc<LanguageServer>, Vec<Edit>)> = Vec::new();
    for EditedFile { name, before, after, .. } in files {
        let path = context.paths().workspace().join(name);
        let server =
            context.services.language_servers.of_file(&path).filter(|(server, _)| server.is_responsive());
        let Some((server, language)) = server.filter(|_| path.starts_with(context.paths().workspace()))
        else {
            continue;
        };
        let edit = Edit {
            before: Document { path, language: language.to_owned(), text: before.unwrap_or_default() },
            after,
        };
        match by_server.iter_mut().find(|(other, _)| Arc::ptr_eq(other, server)) {
            Some((_, edits)) => edits.push(edit),
            None => by_server.push((server, vec![edit])),
        }
    }
    let mut searches = Vec::new();
    for (server, edits) in by_server {
        if let Ok(launch) = context.launch_of(server).await {
            searches.push(server.new_errors(launch, edits, PATIENCE));
        }
    }
    let errors: Vec<Diagnostic> = join_all(searches).await.into_iter().flatten().collect();
    if errors.is_empty() {
        return String::new();
    }
    let line = |Diagnostic { path, line, message }: &Diagnostic| {
        format!("\n{}:{line}: {message}", context.paths().show(path))
    };
    let lines: String = errors.iter().take(MAX_SHOWN).map(line).collect();
    let more = if errors.len() > MAX_SHOWN { "\n…" } else { "" };
    format!("\n[This edit has introduced {}:{lines}{more}]", count(errors.len(), "error"))
}
