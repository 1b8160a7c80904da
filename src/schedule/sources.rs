//! Finds the sources that a run has tried and could not read, by any tool.

use crate::journal::{Journal, Result, Selection};
use crate::messages::text::{is_in, one_line};
use crate::messages::{Entry, FailedVisits, Seq, SessionId, ToolResult, Visit, VisitResult};
use crate::sandbox::shell;

/// The exit codes with which curl and wget say that they could not get an address.
const UNREACHED_CODES: &str = "4 6 7 8 22 28 35 52 56 60";
/// The texts with which curl and Python's HTTP libraries say the same.
const UNREACHED_SIGNS: &[&str] =
    &["curl: (", "urllib.error.", "requests.exceptions.", "httpx.ConnectError", "httpx.HTTPStatusError"];

/// Collects what all of a session's agents have tried to read since an entry.
pub fn failed(journal: &Journal, session: &SessionId, since: Seq) -> Result<FailedVisits> {
    let mut visits = FailedVisits::default();
    journal.scan(session, Selection::Kinds(&["visited", "call_finished"], since), |record| {
        match record.entry {
            Entry::Visited(visit) => visits.add(visit),
            Entry::CallFinished { tool, result, .. } => {
                for (source, failure) in attempts(&tool, &result) {
                    let found = failure.map_or(VisitResult::File, VisitResult::Nothing);
                    visits.add(Visit::new(&source, &source, found));
                }
            }
            _ => {}
        }
    })?;
    Ok(visits)
}

/// Returns the sources that a call has tried to read, each with the cause if that failed. This is for the tools
/// that store no `Visited` entry.
fn attempts(tool: &str, result: &ToolResult) -> Vec<(String, Option<String>)> {
    let sign = result
        .text
        .lines()
        .rfind(|line| UNREACHED_SIGNS.iter().any(|sign| line.contains(sign)))
        .map(str::to_owned);
    if tool == "web_search" || tool.starts_with("mcp_") {
        return vec![(tool.to_owned(), (!result.ok).then(|| one_line(&result.text, 200)))];
    } else if tool == "python_interpreter" {
        // A script that succeeds may have made up for one that failed.
        let has_told = result.ok || sign.is_some();
        return Vec::from_iter(has_told.then(|| (tool.to_owned(), sign.filter(|_| !result.ok))));
    }
    let Some(line) = result.command_line() else { return Vec::new() };
    let is_unreached = |text: &&str| {
        text.strip_prefix("[exit code ")
            .is_some_and(|code| is_in(UNREACHED_CODES, code.trim_end_matches(']')))
    };
    let failure = sign.or_else(|| {
        result.text.lines().rfind(is_unreached).map(|code| code.trim_matches(['[', ']']).to_owned())
    });
    let fetchers = shell::commands(line).into_iter().filter(|command| is_in("curl wget", command.program()));
    let addresses = fetchers.flat_map(|command| command.words).filter(|word| word.contains("://"));
    addresses.map(|address| (address, failure.clone())).collect()
}
