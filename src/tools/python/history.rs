//! Reads from the journal which code a session has run in Python, and tells a model what a lost kernel held.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::{PythonInterpreter, source};
use crate::journal::{self, Selection, SessionJournal};
use crate::messages::text::{clip, clip_bytes};
use crate::messages::{AgentId, CallId, Cell, Entry, Seq, ToolCall, ToolResult};
use crate::tools::{Tool, unwrapped};

/// Pairs the results of Python calls with their code, as a session's entries go by.
#[derive(Default)]
pub struct CodeOfCalls(HashMap<CallId, String>);

impl CodeOfCalls {
    /// Returns the code and the result, if this entry ends a Python call.
    pub fn apply<'a>(&mut self, entry: &'a Entry) -> Option<(String, &'a ToolResult)> {
        match entry {
            Entry::Replied { reply, .. } => {
                self.0.extend(reply.calls.iter().filter_map(|call| Some((call.id.clone(), code_of(call)?))));
                None
            }
            Entry::CallFinished { call, result, .. } => Some((self.0.remove(call)?, result)),
            _ => None,
        }
    }
}

fn code_of(call: &ToolCall) -> Option<String> {
    let call = Some(unwrapped(call)).filter(|call| call.name == PythonInterpreter::NAME)?;
    let arguments: Value = serde_json::from_str(&call.arguments).ok()?;
    Some(source(arguments["code"].as_str()?).ok()?.trim_end().to_owned())
}

/// Returns the agent's cells that ran in a kernel, each with its code, the oldest first.
fn cells(log: &SessionJournal, agent: &AgentId) -> journal::Result<Vec<(String, Cell)>> {
    let mut calls = CodeOfCalls::default();
    let mut cells = Vec::new();
    log.scan(Selection::Agent(agent, Seq::START), |record| {
        if let Some((code, ToolResult { cell: Some(cell), .. })) = calls.apply(&record.entry) {
            cells.push((code, Cell::clone(cell)));
        }
    })?;
    cells.retain(|(_, cell)| cell.kernel.is_some());
    Ok(cells)
}

/// Tells a model which variables have gone with the process `kernel`, and the code that had made them.
pub fn describe_lost_kernel(
    log: &SessionJournal,
    agent: &AgentId,
    kernel: &str,
    max_chars: usize,
) -> journal::Result<String> {
    let mut cells = cells(log, agent)?;
    cells.retain(|(_, cell)| cell.kernel.as_deref() == Some(kernel));
    let names: BTreeSet<&str> = cells.iter().flat_map(|(_, cell)| &cell.names).map(String::as_str).collect();
    if names.is_empty() {
        return Ok("No variable was lost.".to_owned());
    }
    Ok(format!(
        "Your earlier Python process has ended, and these names are gone with it: {}. Its files are still there. \
         Nothing has been run again. If you need them, repeat only the parts of its code that are safe to repeat:\n{}",
        clip(&Vec::from_iter(names).join(", "), 500),
        listing(&cells, max_chars)
    ))
}

/// Returns a note with the code that had made a name, if a process before `kernel` had it.
pub fn describe_lost_name(
    log: &SessionJournal,
    agent: &AgentId,
    name: &str,
    kernel: Option<&str>,
    max_chars: usize,
) -> journal::Result<Option<String>> {
    let mut cells = cells(log, agent)?;
    // Code can change a value without binding its name, as `rows.sort()` does.
    let mentions =
        |code: &str| code.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name);
    let binds = |cell: &Cell| cell.names.iter().any(|bound| bound == name);
    cells.retain(|(code, cell)| cell.kernel.as_deref() != kernel && (binds(cell) || mentions(code)));
    Ok(cells.iter().any(|(_, cell)| binds(cell)).then(|| {
        format!(
            "\n[{name} was lost when your earlier Python process ended. This code had made it:]\n{}",
            listing(&cells, max_chars)
        )
    }))
}

fn listing(cells: &[(String, Cell)], max_chars: usize) -> String {
    let code: Vec<&str> = cells.iter().map(|(code, _)| code.as_str()).collect();
    format!("```python\n{}\n```", clip_bytes(&code.join("\n# ---\n"), max_chars))
}
