//! The `write_file` tool, which creates a file or replaces one that the agent has read.

use encoding_rs::UTF_8;
use schemars::JsonSchema;
use serde::Deserialize;

use super::edit::{Change, Target, diff_preview, edit, protect_secrets};
use super::{explain_not_text, named_encoding};
use crate::documents::{NotEncodable, TextFile, encode_new_file};
use crate::messages::text::count;
use crate::messages::{ShellState, Toolset};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

/// Create a file, and any missing folders. To change part of a file, use patch.
#[derive(Deserialize, JsonSchema)]
pub struct WriteFile {
    path: String,
    content: String,
    /// Needed to replace a file, which you must have read.
    #[serde(default)]
    overwrite: bool,
    #[serde(default)]
    encoding: String,
}

impl Tool for WriteFile {
    const NAME: &str = "write_file";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn summary(&self) -> String {
        self.path.clone()
    }

    fn action(&self, _: &ShellState) -> String {
        format!("{}\n{}", self.path, diff_preview('+', &self.content))
    }

    fn files(&self) -> Vec<String> {
        vec![self.path.clone()]
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        if self.path.ends_with('/') {
            return Err(format!("{} names a folder. Give the path of a file.", self.path).into());
        }
        edit(context, self.path.clone(), move |context, target| self.change(context, target)).await
    }
}

impl WriteFile {
    fn change(&self, context: &ToolContext, target: &Target) -> Result<Change, ToolError> {
        let name = target.name;
        let lines = count(self.content.lines().count(), "line");
        let encoding = named_encoding(&self.encoding)?;
        let as_new_file = || encode_new_file(&self.content, encoding.unwrap_or(UTF_8));
        let not_written = |problem: NotEncodable| {
            format!("{name} was not written: {problem}. Write it otherwise, or set encoding to utf-8.")
        };
        let Some(old) = target.bytes else {
            let bytes = as_new_file().map_err(not_written)?;
            return Ok(Change {
                bytes,
                message: format!("Created {name} ({lines})."),
                is_whole: true,
                encoding,
            });
        };
        if target.is_stale {
            return Err(format!(
                "{name} has changed since you read it, so it was not replaced. Read it again, to its end."
            )
            .into());
        }
        let decoded = TextFile::decode_as(old, encoding);
        if let (Err(problem), None) = (&decoded, encoding) {
            let cause = explain_not_text(name, old, *problem);
            return Err(format!("Nothing was replaced: {cause} With utf-8, it becomes a UTF-8 file.").into());
        }
        let is_scratch =
            || context.paths().is_scratch_file(target.path) || context.services.tracker.has_made(target.path);
        if target.is_unread && !old.is_empty() && !is_scratch() {
            return Err(format!(
                "{name} already exists, and you have not read it to its end, so it was not replaced. Read it, and then use patch or \
                 set overwrite."
            )
            .into());
        }
        if !self.overwrite {
            return Err(format!("{name} already exists. Set overwrite to replace it, or use patch.").into());
        }
        let bytes = match decoded {
            Ok(file) if encoding.is_none_or(|named| named == file.encoding()) => {
                protect_secrets(context, target, file.text(), &self.content)?;
                file.rewrite(&self.content)
            }
            // The model has named an encoding that differs from the file's, so the file is converted.
            _ => {
                protect_secrets(context, target, &UTF_8.decode(old).0, &self.content)?;
                as_new_file()
            }
        };
        let bytes = bytes.map_err(not_written)?;
        Ok(Change { bytes, message: format!("Replaced {name} ({lines})."), is_whole: true, encoding })
    }
}
