//! `write_file`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::edit::{Change, Target, edit, marked, protect_secrets};
use crate::documents::TextFile;
use crate::messages::text::count;
use crate::messages::{ShellState, Toolset};
use crate::tools::{Answer, Call, Lane, Problem, Tool};

/// Create a file, and any missing folders. To change part of a file, use patch.
#[derive(Deserialize, JsonSchema)]
pub struct WriteFile {
    path: String,
    content: String,
    /// Needed to replace a file that exists.
    #[serde(default)]
    overwrite: bool,
}

impl Tool for WriteFile {
    const NAME: &str = "write_file";
    const LANE: Lane = Lane::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn summary(&self) -> String {
        self.path.clone()
    }

    fn action(&self, _: &ShellState) -> String {
        format!("{}\n{}", self.path, marked('+', &self.content))
    }

    fn file(&self) -> Option<&str> {
        Some(&self.path)
    }

    async fn run(self, call: Call) -> Result<Answer, Problem> {
        if self.path.ends_with('/') {
            return Err(format!("{} names a folder. Give the path of a file.", self.path).into());
        }
        call.blocking(move |call| edit(call, &self.path, |target| self.change(call, target))).await
    }
}

impl WriteFile {
    fn change(&self, call: &Call, target: &Target) -> Result<Change, Problem> {
        let (name, lines) = (target.name, count(self.content.lines().count(), "line"));
        let as_given = || self.content.clone().into_bytes();
        let Some(old) = target.bytes else {
            return Ok(Change {
                bytes: as_given(),
                said: format!("Created {name} ({lines})."),
                is_whole: true,
            });
        };
        if target.is_stale {
            return Err(format!(
                "{name} has changed since you read it, so it was not replaced. Read it again, to its end."
            )
            .into());
        }
        if !self.overwrite {
            return Err(format!("{name} already exists. Set overwrite to replace it, or use patch.").into());
        }
        let mut said = format!("Replaced {name} ({lines}).");
        let bytes = match TextFile::decode(old) {
            Some(old) => {
                protect_secrets(call, target, old.text(), &self.content)?;
                old.rewrite(&self.content).unwrap_or_else(|| {
                    said += &format!(
                        " It is now UTF-8, because {} lacks some of its characters.",
                        old.encoding()
                    );
                    as_given()
                })
            }
            None => as_given(),
        };
        Ok(Change { bytes, said, is_whole: true })
    }
}
