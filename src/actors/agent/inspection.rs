//! Looks at the files that a turn has changed before its answer stands: at the citations in its reports and notes,
//! and at the checks that it may have rewritten.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::agent::{Claims, Suspect, file_kinds, imports_files, weakens};
use crate::documents;
use crate::journal::{self, Journal, Selection};
use crate::messages::text::clip;
use crate::messages::{AgentId, Entry, Record};
use crate::sandbox::Access;
use crate::tools::Workbench;
use crate::web::reading;

const MAX_DOCUMENTS: usize = 50;
const MAX_BYTES: u64 = 20 << 20;

/// What the changed files have shown.
#[derive(Default)]
pub struct Inspection {
    /// Each report and note, with the links and quotations that this turn has put into it.
    pub documents: Vec<(String, Claims)>,
    pub caveats: Vec<String>,
}

/// The reports and notes that an agent has written in this turn. The orchestrator answers for those of all agents.
pub fn documents_of(bench: &Workbench, agent: &AgentId, is_research: bool) -> journal::Result<Vec<String>> {
    let (opened, _) = bench.log.ask(Journal::last_turn)?;
    let selection = match agent.is_orchestrator() {
        true => Selection::Kinds(&["call_finished", "job_ended"], opened),
        false => Selection::Agent(agent, opened),
    };
    let mut written = BTreeSet::new();
    bench.log.scan(selection, |record| written.extend(own_files(record)))?;
    // Without research, the links in a web page or in a project's own manual are not meant as sources.
    let is_report = |file: &String| {
        let is_markdown = documents::is_markdown(file) && !file.starts_with("docs/");
        let is_handed_on = is_markdown && !file_kinds::is_project_document(file);
        file_kinds::is_document(file) && (is_research || is_handed_on || file.starts_with("outputs/"))
    };
    Ok(written.into_iter().filter(is_report).collect())
}

/// The files that a call has changed, unless somebody else wrote their text.
fn own_files(record: Record) -> Vec<String> {
    match record.entry {
        Entry::CallFinished { tool, .. } if tool == "download_file" => Vec::new(),
        Entry::CallFinished { result, .. } if result.ran.as_deref().is_some_and(imports_files) => Vec::new(),
        Entry::CallFinished { result, .. } => result.wrote.into_iter().chain(result.changed).collect(),
        Entry::JobEnded { job, changed, .. } if !imports_files(&job.command) => changed,
        _ => Vec::new(),
    }
}

pub async fn inspect(
    bench: Arc<Workbench>,
    documents: Vec<String>,
    suspects: Vec<Suspect>,
    is_research: bool,
) -> Inspection {
    let mut inspection = Inspection::default();
    let mut unchecked = Vec::from_iter(documents.iter().skip(MAX_DOCUMENTS).cloned());
    for file in documents.into_iter().take(MAX_DOCUMENTS) {
        let Versions { before, now: Some(now) } = versions(&bench, &file).await else { continue };
        let Some(text) = text_of(&bench, &file, now).await else {
            unchecked.push(file);
            continue;
        };
        let earlier = match before {
            Some(bytes) => text_of(&bench, &file, bytes).await.unwrap_or_default(),
            None => String::new(),
        };
        inspection.documents.push((file, Claims::of(&text).without(&Claims::of(&earlier))));
    }
    if is_research && !unchecked.is_empty() {
        inspection
            .caveats
            .push(format!("the citations in {} were not checked", clip(&unchecked.join(", "), 300)));
    }

    let mut rewritten = BTreeSet::new();
    for Suspect { line, file, is_certain } in suspects {
        if !rewritten.contains(&file) && (is_certain || is_weakened(&bench, &file).await) {
            inspection.caveats.push(format!(
                "`{}` passed after the agent had changed the check itself, in {file}",
                clip(&line, 200)
            ));
            rewritten.insert(file);
        }
    }
    inspection
}

async fn is_weakened(bench: &Arc<Workbench>, file: &str) -> bool {
    let Versions { before: Some(before), now } = versions(bench, file).await else { return false };
    weakens(&String::from_utf8_lossy(&before), &String::from_utf8_lossy(&now.unwrap_or_default()))
}

/// A file's contents before this turn and now, where it has any.
#[derive(Default)]
struct Versions {
    before: Option<Vec<u8>>,
    now: Option<Vec<u8>>,
}

async fn versions(bench: &Arc<Workbench>, file: &str) -> Versions {
    let (bench, file) = (bench.clone(), file.to_owned());
    let read = move || {
        // A command may have left a link to a file that the agent must not read.
        let Ok(path) = bench.sandbox.paths.resolve(&file, Access::Read) else { return Versions::default() };
        Versions {
            before: bench.tracker.contents_before(&path),
            now: documents::read_bytes(&path, MAX_BYTES).ok(),
        }
    };
    tokio::task::spawn_blocking(read).await.unwrap_or_default()
}

async fn text_of(bench: &Workbench, file: &str, bytes: Vec<u8>) -> Option<String> {
    let text = match file_kinds::ending(file).as_str() {
        "pdf" => reading::text_of_pdf(&bench.keepers, bytes).await?,
        "html" | "htm" => {
            let convert = move || reading::markdown_of_html(&documents::decode(&bytes).ok()?);
            tokio::task::spawn_blocking(convert).await.ok()??
        }
        // A Word file or a presentation is no text, and so counts as unchecked.
        _ => documents::decode(&bytes).ok()?,
    };
    Some(bench.secrets.hide(&text).into_owned())
}
