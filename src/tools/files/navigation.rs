//! The tool `code_navigation`, which asks a language server about a name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::apply_patch::{self, TextEdits};
use super::{explain_not_text, load, missing};
use crate::documents;
use crate::journal::Journal;
use crate::lsp::{Document, path_of, uri_of};
use crate::messages::text::{clip, count, one_line};
use crate::messages::{HookEvent, Permission, ToolResult, Toolset};
use crate::sandbox::Access;
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

const PATIENCE: Duration = Duration::from_secs(60);
const MAX_LINES: usize = 200;

/// Ask the language server about a name in a file. symbols searches the project or, with no symbol, outlines the file.
/// For rename, give the defining file.
#[derive(Deserialize, JsonSchema)]
pub struct CodeNavigation {
    action: Action,
    path: String,
    #[serde(default)]
    symbol: String,
    /// Default: the symbol's first.
    line: Option<usize>,
    #[serde(default)]
    new_name: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Definition,
    References,
    Symbols,
    Rename,
}

/// A line of a file, counted from 0, with what the server calls it.
struct Place {
    path: PathBuf,
    line: usize,
    name: Option<String>,
}

impl Tool for CodeNavigation {
    const NAME: &str = "code_navigation";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn summary(&self) -> String {
        match self.action {
            Action::Definition => format!("the definition of {}", self.symbol),
            Action::References => format!("the uses of {}", self.symbol),
            Action::Symbols => format!("the symbols of {} {}", self.path, self.symbol),
            Action::Rename => format!("{} to rename it to {}", self.symbol, self.new_name),
        }
    }

    fn files(&self) -> Vec<String> {
        vec![self.path.clone()]
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        if let Some(result) = context.with_file_timeout(apply_patch::reconcile).await? {
            return Ok(ToolOutput::Done(result));
        }
        let name = self.path.clone();
        let (path, text) = context.with_file_timeout(move |context| read(context, &name)).await?;
        let no_server = || format!("No language server is installed for {}. Use search_files.", self.path);
        let (server, language) = context.services.language_servers.of_file(&path).ok_or_else(no_server)?;
        let request = self.request(&path, &text)?;
        let document = Document { path: path.clone(), language: language.to_owned(), text };
        let answer =
            async { server.ask(context.launch_of(server).await?, document, request, PATIENCE).await };
        let answer = answer.await.map_err(|problem| {
            format!("The language server {} {problem}. Use search_files.", server.config.command)
        })?;

        let mut lead = String::new();
        let mut places = Vec::new();
        if self.action == Action::Rename {
            let edits = edits_in(&answer)?;
            if !edits.is_empty() && may_edit_unseen(&context)? {
                return apply_patch::apply_text_edits(context, edits).await;
            }
            lead =
                "Nothing was renamed, since each edit must be checked here. Change these lines with patch:\n"
                    .to_owned();
            for (path, edits) in &edits {
                edits.iter().for_each(|edit| collect_places(edit, path, &mut places));
            }
        } else {
            collect_places(&answer, &path, &mut places);
        }
        if places.is_empty() {
            return Ok(ToolOutput::Done(ToolResult::success("The language server has found nothing.")));
        }
        context
            .run_with_file_timeout(move |context| Ok(ToolResult::success(lead + &describe(context, &places))))
            .await
    }
}

impl CodeNavigation {
    /// Returns the method and the parameters of the request.
    fn request(&self, path: &Path, text: &str) -> Result<(&'static str, Value), String> {
        let document = json!({"uri": uri_of(path)});
        let position = || self.position_in(text);
        Ok(match self.action {
            Action::Symbols if self.symbol.is_empty() => {
                ("textDocument/documentSymbol", json!({"textDocument": document}))
            }
            Action::Symbols => ("workspace/symbol", json!({"query": self.symbol})),
            Action::Definition => {
                ("textDocument/definition", json!({"textDocument": document, "position": position()?}))
            }
            Action::References => {
                let params = json!({"textDocument": document, "position": position()?, "context": {"includeDeclaration": true}});
                ("textDocument/references", params)
            }
            Action::Rename if self.new_name.trim().is_empty() => return Err("Give new_name.".to_owned()),
            Action::Rename => (
                "textDocument/rename",
                json!({"textDocument": document, "position": position()?, "newName": self.new_name}),
            ),
        })
    }

    /// Returns where the symbol first stands as a whole word, on the given line or else anywhere. Of a name such as
    /// `a.b`, the last part is meant.
    fn position_in(&self, text: &str) -> Result<Value, String> {
        let is_in_word = |character: char| character.is_alphanumeric() || "_$".contains(character);
        let word = self
            .symbol
            .rsplit(|character| !is_in_word(character))
            .find(|word| !word.is_empty())
            .ok_or("Give symbol.")?;
        let lines =
            text.lines().enumerate().filter(|(index, _)| self.line.is_none_or(|line| line == index + 1));
        for (index, line) in lines {
            let splits = line.match_indices(word).map(|(at, _)| line.split_at(at));
            let mut whole = splits.filter(|(before, rest)| {
                !before.ends_with(is_in_word)
                    && rest.strip_prefix(word).is_some_and(|after| !after.starts_with(is_in_word))
            });
            if let Some((before, _)) = whole.next() {
                return Ok(json!({"line": index, "character": before.encode_utf16().count()}));
            }
        }
        let line = self.line.map(|line| format!("line {line} of ")).unwrap_or_default();
        Err(format!("\"{}\" is not in {line}{}.", clip(word, 100), self.path))
    }
}

fn read(context: &ToolContext, name: &str) -> Result<(PathBuf, String), ToolError> {
    let path = context.paths().resolve(name, Access::Read)?;
    let bytes = load(&path, name)?.ok_or_else(|| missing(context, &path, name))?;
    let text = documents::decode(&bytes).map_err(|problem| explain_not_text(name, &bytes, problem))?;
    Ok((path, text))
}

/// Returns whether files may be changed although the call has not named them. They may not where the user, a hook or a
/// rule has a say in each edit.
fn may_edit_unseen(context: &ToolContext) -> Result<bool, ToolError> {
    let turn = &context.services.library.turn_config;
    let agent = &context.grants.agent;
    let has_hooks = [HookEvent::PreToolUse, HookEvent::PostToolUse]
        .iter()
        .any(|event| context.services.hooks.handles(*event, &agent.hooks));
    Ok(!turn.is_plan
        && !has_hooks
        && turn.rules.permission("apply_patch") == Permission::Allow
        && agent.tool_rules.is_empty()
        && agent.inherited_rules.is_empty()
        && context.grants.restrictions.is_empty()
        && !context.services.log.query(Journal::asks_before_edits)?)
}

/// Returns the edits of a rename, which a server gives in one of two forms.
fn edits_in(answer: &Value) -> Result<TextEdits, String> {
    let by_address =
        answer["changes"].as_object().into_iter().flatten().map(|(uri, edits)| (Some(uri.as_str()), edits));
    let listed = answer["documentChanges"].as_array().into_iter().flatten();
    let mut by_file = TextEdits::new();
    for (uri, edits) in
        by_address.chain(listed.map(|change| (change["textDocument"]["uri"].as_str(), &change["edits"])))
    {
        let path = uri.and_then(path_of).ok_or("Nothing was renamed, since that would also move a file.")?;
        by_file.entry(path).or_default().extend(edits.as_array().cloned().unwrap_or_default());
    }
    Ok(by_file)
}

/// Adds the places in an answer, which may be a location, a link, a symbol with children, or a list of those.
fn collect_places(answer: &Value, file: &Path, places: &mut Vec<Place>) {
    if let Some(items) = answer.as_array() {
        return items.iter().for_each(|item| collect_places(item, file, places));
    }
    let location = answer.get("location").unwrap_or(answer);
    let range = ["targetSelectionRange", "selectionRange", "range"].iter().find_map(|key| location.get(key));
    if let Some(line) = range.and_then(|range| range["start"]["line"].as_u64()) {
        let path = location["uri"].as_str().or(location["targetUri"].as_str()).and_then(path_of);
        let name = answer["name"].as_str().map(str::to_owned);
        places.push(Place { path: path.unwrap_or(file.to_owned()), line: line as usize, name });
    }
    answer.get("children").into_iter().for_each(|children| collect_places(children, file, places));
}

/// Returns a line for each place, with its source if the agent may read that.
fn describe(context: &ToolContext, places: &[Place]) -> String {
    let mut texts = BTreeMap::new();
    let mut lines = Vec::new();
    for Place { path, line, name } in places.iter().take(MAX_LINES) {
        let text = texts.entry(path).or_insert_with(|| {
            read(context, &path.to_string_lossy()).map(|(_, text)| text).unwrap_or_default()
        });
        let source = text.lines().nth(*line).or(name.as_deref()).unwrap_or_default();
        lines.push(format!("{}:{}: {}", context.paths().show(path), line + 1, one_line(source, 200)));
    }
    lines.dedup();
    lines.extend(
        (places.len() > MAX_LINES).then(|| format!("[{}]", count(places.len() - MAX_LINES, "more place"))),
    );
    lines.join("\n")
}
