//! The `patch` tool, which replaces exact pieces of text in a file.

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;

use super::edit::{Change, Target, diff_preview, edit, protect_secrets};
use super::{MAX_FILE_BYTES, explain_not_text, matching, missing, named_encoding};
use crate::documents::TextFile;
use crate::messages::text::size;
use crate::messages::{ShellState, Toolset};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

const MAX_EDITS: usize = 100;

/// Replace an exact piece of text in a file. It must occur once, unless replace_all is set.
#[derive(Deserialize, JsonSchema)]
pub struct Patch {
    path: String,
    old_string: Option<String>,
    new_string: Option<String>,
    #[serde(default)]
    replace_all: bool,
    /// Instead, several replacements, made in order: all or none.
    #[serde(default)]
    edits: Vec<Replacement>,
    #[serde(default)]
    encoding: String,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Replacement {
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

impl Tool for Patch {
    const NAME: &str = "patch";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn summary(&self) -> String {
        self.path.clone()
    }

    fn action(&self, _: &ShellState) -> String {
        let preview =
            |edit: &Replacement| diff_preview('-', &edit.old_string) + &diff_preview('+', &edit.new_string);
        let previews: Vec<String> = self.replacements().unwrap_or_default().iter().map(preview).collect();
        format!("{}\n{}", self.path, previews.join("\n"))
    }

    fn files(&self) -> Vec<String> {
        vec![self.path.clone()]
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let replacements = self.replacements()?;
        let encoding = named_encoding(&self.encoding)?;
        edit(context, self.path, move |context, target| change(context, target, &replacements, encoding))
            .await
    }
}

impl Patch {
    /// Returns the replacements in order. Some models fill the arguments that they do not use with empty strings.
    fn replacements(&self) -> Result<Vec<Replacement>, String> {
        let is_unused = |text: &Option<String>| text.as_deref().is_none_or(str::is_empty);
        let first = match (self.old_string.clone(), self.new_string.clone()) {
            (old, new) if is_unused(&old) && is_unused(&new) && !self.edits.is_empty() => None,
            (Some(old_string), Some(new_string)) => {
                Some(Replacement { old_string, new_string, replace_all: self.replace_all })
            }
            _ => {
                return Err(
                    "Nothing was changed: give both old_string and new_string, or else edits.".to_owned()
                );
            }
        };
        if self.edits.len() > MAX_EDITS {
            return Err(format!("Nothing was changed: one call takes at most {MAX_EDITS} edits."));
        }
        Ok(first.into_iter().chain(self.edits.iter().cloned()).collect())
    }
}

/// Makes the replacements one after another, in memory.
fn change(
    context: &ToolContext,
    target: &Target,
    replacements: &[Replacement],
    named: Option<&'static Encoding>,
) -> Result<Change, ToolError> {
    let name = target.name;
    if target.bytes.is_none() && replacements.iter().any(|replacement| replacement.old_string.is_empty()) {
        return Err(format!("{name} does not exist. To create it, call write_file.").into());
    }
    let mut bytes = target.bytes.ok_or_else(|| missing(context, target.path, name))?.to_vec();
    let mut encoding = named;
    let mut locations = Vec::new();
    for (replacement, number) in replacements.iter().zip(1..) {
        let file = TextFile::decode_as(&bytes, named)
            .map_err(|problem| format!("Nothing was changed: {}", explain_not_text(name, &bytes, problem)))?;
        protect_secrets(context, target, file.text(), &replacement.new_string)?;
        let (replaced, location) =
            replacement.apply(&file, &bytes).map_err(|problem| match replacements.len() {
                1 => format!("{name} was not changed: {problem}"),
                all => format!(
                    "{name} was not changed, so send all {all} edits again. In edit {number}, {problem}"
                ),
            })?;
        encoding = Some(file.encoding());
        locations.push(location);
        bytes = replaced;
    }
    Ok(Change {
        bytes,
        message: format!("Patched {name} at {}.", locations.join("; ")),
        is_whole: false,
        encoding,
    })
}

impl Replacement {
    /// Returns the new contents of the file, and where the replacement was made.
    fn apply(&self, file: &TextFile, bytes: &[u8]) -> Result<(Vec<u8>, String), String> {
        let is_mislabelled =
            file.encoding().is_single_byte() && !bytes.is_ascii() && str::from_utf8(bytes).is_ok();
        if is_mislabelled && !self.new_string.is_ascii() {
            return Err(
                "it is valid UTF-8, and would then hold two encodings. Leave encoding out.".to_owned()
            );
        }
        let found = matching::find(file.text(), &self.old_string, &self.new_string, self.replace_all)?;
        let removed: usize = found.ranges.iter().map(|range| range.len()).sum();
        let added = found.ranges.len().saturating_mul(found.new.len());
        if bytes.len().saturating_sub(removed).saturating_add(added) as u64 > MAX_FILE_BYTES {
            return Err(format!(
                "it would grow past {}. Use a command for such a file.",
                size(MAX_FILE_BYTES)
            ));
        }
        let replaced = file
            .splice(&found.ranges, &found.new)
            .map_err(|problem| format!("{problem}. Write it otherwise, or convert the file with iconv."))?;
        Ok((replaced, found.location))
    }
}
