//! Defines the files and skills that go with a message, and the images that a tool has loaded.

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
    /// Returns a message's text followed by its files, as a model reads it.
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

/// A reference to an image. Its bytes are stored once, under their digest, in a form that every provider
/// accepts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Image {
    pub digest: Digest,
    pub media_type: String,
    pub name: String,
    /// What the agent wants to know about the image. It guides the model that describes it.
    pub question: String,
    /// Whether nobody has asked to see it, so that it is simply left out for a model that cannot see.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_optional: bool,
}

/// The text that replaces an image for a model that cannot see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Description {
    By { model: String, text: String },
    Failed { reason: String },
}

impl Description {
    /// Returns the description as a model reads it.
    pub fn for_model(&self, image: &Image) -> String {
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
