//! Inspects the files that a turn has changed, before its answer is accepted. It collects the citations in reports
//! and notes, and finds the checks that the agent may have rewritten.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::actors::session::mailboxes::Inspection;
use crate::agent::{ChangedCheckFile, Claims, file_kinds, imports};
use crate::documents;
use crate::journal::{self, Journal, Selection};
use crate::messages::text::clip;
use crate::messages::{AgentId, Entry, Record};
use crate::sandbox::Access;
use crate::tools::ToolServices;
use crate::web::extract;

const MAX_DOCUMENTS: usize = 50;
const MAX_SUSPECTS: usize = 200;
const MAX_BYTES: u64 = 20 << 20;

/// Returns the reports and notes that an agent has written in this turn. For the orchestrator, it returns those of
/// all agents.
pub fn documents_of(
    services: &ToolServices,
    agent: &AgentId,
    is_research: bool,
) -> journal::Result<Vec<String>> {
    let (opened, _) = services.log.query(Journal::last_turn)?;
    let selection = match agent.is_orchestrator() {
        true => Selection::Kinds(&["call_finished", "job_ended"], opened),
        false => Selection::Agent(agent, opened),
    };
    let mut written = BTreeSet::new();
    services.log.scan(selection, |record| written.extend(own_files(record)))?;
    Ok(written.into_iter().filter(|file| file_kinds::is_report(file, is_research)).collect())
}

/// Returns the files that a call or a job has changed, except those whose text came from elsewhere, as a download's
/// does.
fn own_files(record: Record) -> Vec<String> {
    let (line, mut files) = match record.entry {
        Entry::CallFinished { tool, result, .. } if tool != "download_file" => {
            (result.ran.unwrap_or_default(), Vec::from_iter(result.wrote.into_iter().chain(result.changed)))
        }
        Entry::JobEnded { job, changed, .. } => (job.command, changed),
        _ => return Vec::new(),
    };
    files.retain(|file| !imports(&line, file));
    files
}

/// Collects the claims that this turn has added to `documents`, and adds a caveat for each of the `suspects` whose
/// check was rewritten.
pub async fn inspect(
    services: Arc<ToolServices>,
    documents: Vec<String>,
    suspects: Vec<ChangedCheckFile>,
    is_research: bool,
) -> Inspection {
    let mut inspection = Inspection::default();
    let mut unchecked = Vec::from_iter(documents.iter().skip(MAX_DOCUMENTS).cloned());
    for file in documents.into_iter().take(MAX_DOCUMENTS) {
        let Versions { before, now: Some(now) } = versions(&services, &file).await else { continue };
        let Some(text) = text_of(&services, &file, now).await else {
            unchecked.push(file);
            continue;
        };
        let earlier = match before {
            Some(bytes) => text_of(&services, &file, bytes).await.unwrap_or_default(),
            None => String::new(),
        };
        inspection
            .documents
            .push((file, Claims::of(&text).without(&Claims::of(&earlier)).without_localhost()));
    }
    if is_research && !unchecked.is_empty() {
        inspection
            .caveats
            .push(format!("the citations in {} were not checked", clip(&unchecked.join(", "), 300)));
    }

    let mut rewritten = BTreeSet::new();
    for suspect in suspects.into_iter().take(MAX_SUSPECTS) {
        if !rewritten.contains(&suspect.file) && is_rewritten(&services, &suspect).await {
            let line = clip(&suspect.line, 200);
            let file = &suspect.file;
            inspection
                .caveats
                .push(format!("`{line}` passed after the agent had changed the check itself, in {file}"));
            rewritten.insert(suspect.file);
        }
    }
    inspection
}

async fn is_rewritten(services: &Arc<ToolServices>, suspect: &ChangedCheckFile) -> bool {
    let Versions { before, now } = versions(services, &suspect.file).await;
    let before = before.as_deref().map(String::from_utf8_lossy);
    suspect.is_rewritten(before.as_deref(), &String::from_utf8_lossy(&now.unwrap_or_default()))
}

/// A file's contents before this turn and now, where it has any.
#[derive(Default)]
struct Versions {
    before: Option<Vec<u8>>,
    now: Option<Vec<u8>>,
}

async fn versions(services: &Arc<ToolServices>, file: &str) -> Versions {
    let services = services.clone();
    let file = file.to_owned();
    let read = move || {
        // A command may have left a link to a file that the agent must not read.
        let Ok(path) = services.sandbox.paths.resolve(&file, Access::Read) else {
            return Versions::default();
        };
        Versions {
            before: services.tracker.contents_before(&path),
            now: documents::read_bytes(&path, MAX_BYTES).ok(),
        }
    };
    tokio::task::spawn_blocking(read).await.unwrap_or_default()
}

/// Returns a document's text with its secrets hidden, or `None` if the text cannot be extracted.
async fn text_of(services: &ToolServices, file: &str, bytes: Vec<u8>) -> Option<String> {
    let text = match file_kinds::extension(file).as_str() {
        "pdf" => extract::text_of_pdf(&services.keeper_pool, bytes).await?,
        "html" | "htm" => {
            let convert = move || extract::markdown_of_html(&documents::decode(&bytes).ok()?);
            tokio::task::spawn_blocking(convert).await.ok()??
        }
        "docx" | "odt" | "pptx" => {
            tokio::task::spawn_blocking(move || documents::text_of_office_file(&bytes)).await.ok()??
        }
        _ => documents::decode(&bytes).ok()?,
    };
    Some(services.secrets.hide(&text).into_owned())
}
