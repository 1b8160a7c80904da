//! Inspects the files that a turn has changed, before its answer is accepted. It collects the citations in reports
//! and notes, and finds the checks that the agent may have rewritten.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use crate::actors::session::mailboxes::Inspection;
use crate::actors::supervision::off_thread;
use crate::agent::{ChangedCheckFile, file_kinds, imports};
use crate::citations::Claims;
use crate::documents;
use crate::extraction::is_document;
use crate::journal::{self, Journal, Selection};
use crate::messages::text::clip;
use crate::messages::{AgentId, Entry, Record, Seq};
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

/// Returns the files that a call or a job has changed, except those whose text came from elsewhere, as that of a
/// download or of a rendered report does.
fn own_files(record: Record) -> Vec<String> {
    let (line, mut files) = match record.entry {
        Entry::CallFinished { tool, result, .. } if tool != "download_file" && tool != "save_report" => {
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
    answer: Claims,
    documents: Vec<String>,
    suspects: Vec<ChangedCheckFile>,
    is_research: bool,
) -> Inspection {
    let mut inspection =
        Inspection { answer: check_documents(&services, answer, "").await, ..Inspection::default() };
    inspection.outdated_pages = outdated_pages(&services, &documents).unwrap_or_default();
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
        let claims = Claims::of(&text).without(&Claims::of(&earlier)).without_localhost();
        let claims = check_documents(&services, claims, &file).await;
        inspection.documents.push((file, claims));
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

/// Returns a sentence about each of these reports that has been changed since `save_report` made its page.
fn outdated_pages(services: &ToolServices, documents: &[String]) -> journal::Result<Vec<String>> {
    if !documents.iter().any(|file| documents::is_markdown(file)) {
        return Ok(Vec::new());
    }
    let mut saved_pages = BTreeSet::new();
    let mut last_changes = HashMap::new();
    services.log.scan(Selection::Kinds(&["call_finished"], Seq::START), |record| {
        let Entry::CallFinished { tool, result, .. } = record.entry else { return };
        for file in result.wrote.into_iter().chain(result.changed) {
            if tool == "save_report" {
                saved_pages.insert(file.clone());
            }
            last_changes.insert(file, record.seq);
        }
    })?;
    let describe = |file: &String| {
        let page = Path::new(file).with_extension("html").display().to_string();
        let is_outdated = saved_pages.contains(&page) && last_changes.get(file) > last_changes.get(&page);
        is_outdated.then(|| {
            format!("{page} was made before the last change to {file}, and does not have that change")
        })
    };
    Ok(documents.iter().filter(|file| documents::is_markdown(file)).filter_map(describe).collect())
}

/// Checks the citations of local documents among the claims that `file` makes.
async fn check_documents(services: &Arc<ToolServices>, mut claims: Claims, file: &str) -> Claims {
    let services = services.clone();
    let folder = Path::new(file).parent().unwrap_or(Path::new("")).to_owned();
    off_thread(move || {
        claims.check_documents(|name| services.document_finder().open(&folder, name));
        claims
    })
    .await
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
        _ if is_document(file, &bytes) => {
            let extractor = services.extractor.clone();
            let text =
                off_thread(move || extractor.read_bytes(&bytes)).await.ok()?.beginning(MAX_BYTES as usize);
            // Each line of such a text is a paragraph, except in a PDF, and indentation does not mean code.
            let line_end = if file_kinds::extension(file) == "pdf" { "\n" } else { "\n\n" };
            text.lines().flat_map(|line| [line.trim_start(), line_end]).collect()
        }
        "html" | "htm" => {
            let convert = move || extract::markdown_of_html(&documents::decode(&bytes).ok()?);
            tokio::task::spawn_blocking(convert).await.ok()??
        }
        _ => documents::decode(&bytes).ok()?,
    };
    Some(services.secrets.hide(&text).into_owned())
}
