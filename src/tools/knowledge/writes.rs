//! The tools that change the knowledge base. A note is replaced like any other file, so a crash neither loses nor
//! repeats a change.

use schemars::JsonSchema;
use serde::Deserialize;

use super::dangling;
use crate::documents;
use crate::knowledge::{Fields, Revision, WriteRequest};
use crate::messages::{ShellState, Toolset};
use crate::tools::files::edit::{Change, diff_preview, edit_at, protect_secrets};
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Properties {
    tags: Vec<String>,
    sources: Vec<String>,
    aliases: Vec<String>,
    /// high, medium, low
    confidence: String,
    /// draft, permanent, archived
    status: String,
}

/// Save a lasting fact as a new note, in Markdown with [[links]]. Search first.
#[derive(Deserialize, JsonSchema)]
pub struct Save {
    title: String,
    content: String,
    #[serde(flatten)]
    properties: Properties,
}

/// Change a note. content replaces its body. List items are added; "-item" removes one.
#[derive(Deserialize, JsonSchema)]
pub struct Update {
    name: String,
    #[serde(default)]
    content: String,
    #[serde(default)]
    append_text: String,
    #[serde(flatten)]
    properties: Properties,
}

/// Link a note to another.
#[derive(Deserialize, JsonSchema)]
pub struct Link {
    from: String,
    to: String,
    #[serde(default)]
    label: String,
}

impl Tool for Save {
    const NAME: &str = "save_knowledge";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Knowledge];

    fn summary(&self) -> String {
        self.title.clone()
    }

    fn action(&self, _: &ShellState) -> String {
        format!("{}\n{}", self.title, diff_preview('+', &self.content))
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        write(
            context,
            WriteRequest::Save { title: self.title, content: self.content, fields: self.properties.into() },
        )
        .await
    }
}

impl Tool for Update {
    const NAME: &str = "update_knowledge";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Knowledge];

    fn summary(&self) -> String {
        self.name.clone()
    }

    fn action(&self, _: &ShellState) -> String {
        format!("{}\n{}{}", self.name, diff_preview('=', &self.content), diff_preview('+', &self.append_text))
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let revision =
            Revision { content: self.content, appended: self.append_text, fields: self.properties.into() };
        write(context, WriteRequest::Update { name: self.name, revision }).await
    }
}

impl Tool for Link {
    const NAME: &str = "link_knowledge";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Knowledge];

    fn summary(&self) -> String {
        format!("{} to {}", self.from, self.to)
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        write(context, WriteRequest::Link { from: self.from, to: self.to, label: self.label }).await
    }
}

impl From<Properties> for Fields {
    fn from(Properties { tags, sources, aliases, confidence, status }: Properties) -> Self {
        Self { aliases, tags, sources, status, confidence }
    }
}

/// Writes the note, and then updates the knowledge base's index files. A failure of the second step is only noted
/// in the result.
async fn write(context: ToolContext, request: WriteRequest) -> Result<ToolOutput, ToolError> {
    context
        .run_with_file_timeout(move |context| {
            let replacement = match &request {
                WriteRequest::Update { revision, .. } => {
                    Some(revision.content.clone()).filter(|text| !text.trim().is_empty())
                }
                _ => None,
            };
            let mut note_write = context.services.library.vault.begin(request)?;
            let mut result = edit_at(context, note_write.file.clone(), |target| {
                if let Some(content) = &replacement {
                    if target.is_stale {
                        return Err(format!(
                            "{} has changed since you read it. Recall it again.",
                            target.name
                        )
                        .into());
                    }
                    protect_secrets(
                        context,
                        target,
                        &target.bytes.and_then(|bytes| documents::decode(bytes).ok()).unwrap_or_default(),
                        content,
                    )?;
                }
                let (bytes, message) = note_write.build_contents(target.bytes)?;
                Ok(Change {
                    bytes,
                    message: message + &dangling(&note_write.dangling()),
                    is_whole: target.bytes.is_none(),
                    encoding: None,
                })
            })?;
            if let Err(problem) = note_write.finish(&|path, bytes| context.write(path, bytes)) {
                result.text += &format!("\nBut {problem}");
            }
            Ok(result)
        })
        .await
}
