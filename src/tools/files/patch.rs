//! The `patch` tool, which replaces an exact piece of text in a file.

use schemars::JsonSchema;
use serde::Deserialize;

use super::edit::{Change, Target, diff_preview, edit, protect_secrets};
use super::{MAX_FILE_BYTES, explain_not_text, matching, missing, named_encoding};
use crate::documents::TextFile;
use crate::messages::text::size;
use crate::messages::{ShellState, Toolset};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

/// Replace an exact piece of text in a file. It must occur once, unless replace_all is set.
#[derive(Deserialize, JsonSchema)]
pub struct Patch {
    path: String,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
    #[serde(default)]
    encoding: String,
}

impl Tool for Patch {
    const NAME: &str = "patch";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn summary(&self) -> String {
        self.path.clone()
    }

    fn action(&self, _: &ShellState) -> String {
        format!(
            "{}\n{}{}",
            self.path,
            diff_preview('-', &self.old_string),
            diff_preview('+', &self.new_string)
        )
    }

    fn file(&self) -> Option<&str> {
        Some(&self.path)
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        context
            .run_with_file_timeout(move |context| {
                edit(context, &self.path, |target| self.change(context, target))
            })
            .await
    }
}

impl Patch {
    fn change(&self, context: &ToolContext, target: &Target) -> Result<Change, ToolError> {
        let name = target.name;
        let bytes = target.bytes.ok_or_else(|| missing(target.path, name))?;
        let file = TextFile::decode_as(bytes, named_encoding(&self.encoding)?)
            .map_err(|problem| format!("Nothing was changed: {}", explain_not_text(name, bytes, problem)))?;
        let is_mislabelled =
            file.encoding().is_single_byte() && !bytes.is_ascii() && str::from_utf8(bytes).is_ok();
        if is_mislabelled && !self.new_string.is_ascii() {
            return Err(format!("{name} was not changed: it is valid UTF-8, and would then hold two encodings. Leave encoding out.").into());
        }
        protect_secrets(context, target, file.text(), &self.new_string)?;
        let found = matching::find(file.text(), &self.old_string, &self.new_string, self.replace_all)
            .map_err(|problem| format!("{name} was not changed: {problem}"))?;
        let removed: usize = found.ranges.iter().map(|range| range.len()).sum();
        let length = bytes
            .len()
            .saturating_sub(removed)
            .saturating_add(found.ranges.len().saturating_mul(found.new.len()));
        if length as u64 > MAX_FILE_BYTES {
            let limit = size(MAX_FILE_BYTES);
            return Err(format!(
                "{name} was not changed: it would grow past {limit}. Use a command for such a file."
            )
            .into());
        }
        let bytes = file.splice(&found.ranges, &found.new).map_err(|problem| {
            format!("{name} was not changed: {problem}. Write it otherwise, or convert the file with iconv.")
        })?;
        let message = format!("Patched {name} at {}.", found.location);
        Ok(Change { bytes, message, is_whole: false, encoding: Some(file.encoding()) })
    }
}
