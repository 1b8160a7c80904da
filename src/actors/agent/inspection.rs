//! Looks at the files that a turn has changed before its answer stands: at the citations in its reports and notes,
//! and at the checks that it may have rewritten.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::agent::{Claims, Suspect, file_kinds, imports};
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

/// What the changed files have shown.
#[derive(Default)]
pub struct Inspection {
    /// Each report and note, with the links and quotations that this turn has put into it.
    pub documents: Vec<(String, Claims)>,
    pub caveats: Vec<String>,
}

/// The reports and notes that an agent has written in this turn. The orchestrator answers for those of all agents.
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

/// The files that a call has changed, unless somebody else wrote their text.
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

pub async fn inspect(
    services: Arc<ToolServices>,
    documents: Vec<String>,
    suspects: Vec<Suspect>,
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
            let (line, file) = (clip(&suspect.line, 200), &suspect.file);
            inspection
                .caveats
                .push(format!("`{line}` passed after the agent had changed the check itself, in {file}"));
            rewritten.insert(suspect.file);
        }
    }
    inspection
}

async fn is_rewritten(services: &Arc<ToolServices>, suspect: &Suspect) -> bool {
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
    let (services, file) = (services.clone(), file.to_owned());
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

async fn text_of(services: &ToolServices, file: &str, bytes: Vec<u8>) -> Option<String> {
    let text = match file_kinds::ending(file).as_str() {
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
