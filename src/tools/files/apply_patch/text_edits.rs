//! Applies a language server's edits to several files, as durably as a patch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use serde_json::Value;

use super::{MAX_FILES, Plan, commit};
use crate::documents::{self, TextFile};
use crate::tools::{ToolContext, ToolError, ToolOutput};

/// The edits of each file, in the form of the protocol.
pub type TextEdits = BTreeMap<PathBuf, Vec<Value>>;

pub async fn apply_text_edits(context: ToolContext, edits: TextEdits) -> Result<ToolOutput, ToolError> {
    if edits.len() > MAX_FILES {
        return Err(format!("Nothing was changed: a rename can change at most {MAX_FILES} files.").into());
    }
    let apply = move |context: &ToolContext| {
        let _guard = context.services.edit_lock.lock();
        let mut plan = Plan { context, files: BTreeMap::new() };
        for (path, edits) in &edits {
            let name = context.paths().show(path);
            let (_, bytes) = plan.take(&name, false)?;
            let file = TextFile::decode(&bytes).ok();
            let updated = file.and_then(|file| file.update(&edited(file.text(), edits)?).ok());
            plan.create(
                &name,
                updated
                    .ok_or_else(|| format!("Nothing was changed: the server's edits do not fit {name}."))?,
            )?;
        }
        Ok(commit(plan)?.0)
    };
    context.run_with_file_timeout(apply).await
}

/// Returns the text with the edits made, or `None` if they lie outside it or overlap.
fn edited(text: &str, edits: &[Value]) -> Option<String> {
    let mut replacements: Vec<(Range<usize>, &str)> = Vec::new();
    for edit in edits {
        let range = offset(text, &edit["range"]["start"])?..offset(text, &edit["range"]["end"])?;
        replacements.push((range, edit["newText"].as_str()?));
    }
    replacements.sort_by_key(|(range, _)| range.start);
    replacements.dedup();
    let bounds = replacements.iter().flat_map(|(range, _)| [range.start, range.end]);
    bounds.is_sorted().then(|| documents::apply(text, &replacements))
}

/// Returns the byte at which a position lies. The protocol counts a line's characters in UTF-16 units.
fn offset(text: &str, position: &Value) -> Option<usize> {
    let line_start: usize =
        text.split_inclusive('\n').take(position["line"].as_u64()? as usize).map(str::len).sum();
    let mut units_left = position["character"].as_u64()? as usize;
    let line = text.get(line_start..)?.lines().next().unwrap_or_default();
    let before = line.chars().take_while(|character| {
        let is_before = units_left > 0;
        units_left = units_left.saturating_sub(character.len_utf16());
        is_before
    });
    Some(line_start + before.map(char::len_utf8).sum::<usize>())
}
