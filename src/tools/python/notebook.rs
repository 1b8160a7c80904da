//! Writes a session as a Jupyter notebook, which has its questions, its Python code with the outputs, and its answers.

use std::collections::HashMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::history::CodeOfCalls;
use crate::journal::{self, Journal, Selection, SessionInfo};
use crate::messages::text::one_line;
use crate::messages::{AgentId, Entry, MessageKind, Outcome, Seq, ToolResult};
use crate::report::inert_markdown;

/// A cell of the notebook, before its figures are loaded.
enum Part {
    Text(String),
    Code(AgentId, String, Box<ToolResult>),
}

/// Returns the notebook's JSON. The cells of a sub-agent stand together, where it reported.
pub fn notebook_of(journal: &Journal, session: &SessionInfo) -> journal::Result<Value> {
    let mut calls = CodeOfCalls::default();
    let mut parts = Vec::new();
    let mut of_sub_agents: HashMap<AgentId, Vec<Part>> = HashMap::new();
    let kinds = ["message", "replied", "call_finished", "reported", "ended"];
    journal.scan(&session.id, Selection::Kinds(&kinds, Seq::START), |record| {
        if let Some((code, result)) = calls.apply(&record.entry).filter(|(_, result)| has_run(result)) {
            let list = if record.agent.is_orchestrator() {
                &mut parts
            } else {
                of_sub_agents.entry(record.agent.clone()).or_default()
            };
            return list.push(Part::Code(record.agent, code, Box::new(result.clone())));
        }
        match record.entry {
            _ if !record.agent.is_orchestrator() => {}
            Entry::Message { kind: MessageKind::Prompt | MessageKind::Interjection, text, .. } => {
                parts.push(Part::Text(text.lines().map(|line| format!("> {line}\n")).collect()));
            }
            Entry::Reported { sub_agent, .. } => {
                parts.extend(of_sub_agents.remove(&sub_agent).unwrap_or_default())
            }
            Entry::Ended(Outcome::Completed { text, .. }) => parts.push(Part::Text(text)),
            _ => {}
        }
    })?;
    parts.extend(of_sub_agents.into_values().flatten());

    let title = markdown_cell(&format!("# {}", one_line(&session.title, 200)));
    let mut cells = vec![title, code_cell(&set_up(&session.workspace), Vec::new(), &[])];
    cells.extend(cells_of(journal, &parts));
    for (cell, number) in cells.iter_mut().zip(1..) {
        cell["id"] = format!("cell-{number}").into();
    }
    let kernelspec = json!({"name": "python3", "display_name": "Python 3", "language": "python"});
    Ok(
        json!({"nbformat": 4, "nbformat_minor": 5, "cells": cells, "metadata": {"kernelspec": kernelspec, "language_info": {"name": "python"}}}),
    )
}

fn cells_of(journal: &Journal, parts: &[Part]) -> Vec<Value> {
    let mut cells = Vec::new();
    let mut last_agent = None;
    let mut has_switched = false;
    // What a cell had bound before it was cut short is missing in the notebook.
    let mut may_lack_names = false;
    for part in parts {
        match part {
            Part::Text(text) => cells.push(markdown_cell(text)),
            Part::Code(agent, code, result) => {
                if let Some(previous) = last_agent.replace(agent).filter(|previous| *previous != agent) {
                    let definition = if has_switched { "" } else { include_str!("switch_variables.py") };
                    let switch = format!("{definition}\n\n_switch_variables(\"{previous}\", \"{agent}\")");
                    cells.push(code_cell(switch.trim_start(), Vec::new(), &[]));
                    has_switched = true;
                }
                cells.push(cell_of_call(journal, code, result, may_lack_names));
                may_lack_names |=
                    result.cell.as_ref().is_some_and(|cell| cell.was_cut_short && !cell.names.is_empty());
            }
        }
    }
    cells
}

/// Returns whether a call's code began to run. A result from before there were kernels says so only in its text.
fn has_run(result: &ToolResult) -> bool {
    result.cell.is_some() || result.text.contains("\n[exit code ") || result.text.contains("was interrupted")
}

/// Returns the code that gives a notebook's kernel the folders that hakase's had.
fn set_up(workspace: &Path) -> String {
    let workspace = Value::from(workspace.to_string_lossy());
    format!(
        "import os, sys\n\nif os.path.isdir({workspace}):\n    os.chdir({workspace})\n\
         sys.path += [os.path.abspath(folder) for folder in (\".\", \"src\", \"skills\")]\nos.makedirs(\"outputs\", exist_ok=True)"
    )
}

fn cell_of_call(journal: &Journal, code: &str, result: &ToolResult, may_lack_names: bool) -> Value {
    // Code that hung or crashed would keep the rest of the notebook from running.
    if result.cell.as_ref().map_or(result.text.contains("was interrupted"), |cell| cell.was_cut_short) {
        let source = format!("# This code was cut short, so it is not run here.\n{code}");
        return json!({"cell_type": "raw", "metadata": {}, "source": source});
    }
    let printed = result.text.rsplit_once("\n[exit code ").map_or("", |(printed, _)| printed);
    let text = (printed != "(no output)")
        .then(|| json!({"output_type": "stream", "name": "stdout", "text": format!("{printed}\n")}));
    let figures = result.images.iter().filter_map(|image| {
        let data = BASE64_STANDARD.encode(journal.blob(&image.digest)?);
        Some(json!({"output_type": "display_data", "metadata": {}, "data": {&image.media_type: data, "text/plain": image.name}}))
    });
    // Later cells may need what a cell did before it failed. With this tag, Jupyter goes on after the error.
    let may_raise = may_lack_names || !result.ok || code.contains("exit(");
    code_cell(
        code,
        text.into_iter().chain(figures).collect(),
        if may_raise { &["raises-exception"] } else { &[] },
    )
}

fn code_cell(code: &str, outputs: Vec<Value>, tags: &[&str]) -> Value {
    json!({"cell_type": "code", "execution_count": null, "metadata": {"tags": tags}, "source": code, "outputs": outputs})
}

fn markdown_cell(text: &str) -> Value {
    json!({"cell_type": "markdown", "metadata": {}, "source": inert_markdown(text)})
}
