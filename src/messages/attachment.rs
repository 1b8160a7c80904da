//! Files and skills that go with a message, and images that a tool has loaded.

use serde::{Deserialize, Serialize};

use super::{Digest, Invocation};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attachment {
    Text { name: String, text: String },
    Image(Image),
    Skill(Invocation),
}

impl Attachment {
    /// A message's text followed by its files, as a model reads it.
    pub fn inline(text: &str, attachments: &[Self]) -> String {
        let files = attachments.iter().map(|attachment| match attachment {
            Self::Text { name, text } => {
                format!("\n\n<attachment name={name:?}>\n{}\n</attachment>", text.trim_end_matches('\n'))
            }
            Self::Image(image) => format!("\n\n[Attached image: {}]", image.name),
            Self::Skill(_) => String::new(),
        });
        [text.to_owned()].into_iter().chain(files).collect()
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Text { name, .. }
            | Self::Image(Image { name, .. })
            | Self::Skill(Invocation { name, .. }) => name,
        }
    }
}

/// Its bytes are stored once, under their digest, in a form that every provider takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Image {
    pub digest: Digest,
    pub media_type: String,
    pub name: String,
    /// What is wanted from it, which guides a description.
    pub question: String,
}

/// What stands for an image when a model cannot see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Description {
    By { model: String, text: String },
    Failed { reason: String },
}

impl Description {
    /// As a model reads it.
    pub fn words(&self, image: &Image) -> String {
        match self {
            Self::By { text, .. } => {
                format!("[You cannot see {}. Another model describes it:]\n{text}", image.name)
            }
            Self::Failed { reason } => {
                format!("[Error: you have not seen {}, so do not guess at it. {reason}]", image.name)
            }
        }
    }
}
