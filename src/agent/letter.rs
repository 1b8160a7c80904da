//! A message as its agent's model reads it.

use std::sync::Arc;

use crate::messages::{Attachment, Content, MessageKind, Seq, Turn};

pub(super) struct Letter {
    pub seq: Seq,
    pub kind: MessageKind,
    pub turn: Arc<Turn>,
}

impl Letter {
    pub fn new(seq: Seq, kind: MessageKind, text: &str, attachments: Vec<Attachment>) -> Self {
        let mut content = Content::from([label(kind), text].concat());
        for attachment in attachments {
            match attachment {
                Attachment::Text { name, text } => {
                    content.text += &format!(
                        "\n\n<attachment name={name:?}>\n{}\n</attachment>",
                        text.trim_end_matches('\n')
                    );
                }
                Attachment::Image(image) => {
                    content.text += &format!("\n\n[Attached image: {}]", image.name);
                    content.images.push(image);
                }
            }
        }
        Self { seq, kind, turn: Arc::new(Turn::User(content)) }
    }

    pub fn is_from_user(&self) -> bool {
        matches!(self.kind, MessageKind::Prompt | MessageKind::Interjection)
    }

    /// Without its label.
    pub fn text(&self) -> &str {
        match &*self.turn {
            Turn::User(Content { text, .. }) => text.strip_prefix(label(self.kind)).unwrap_or(text),
            Turn::Assistant { .. } => "",
        }
    }
}

pub(super) fn is_notice(turn: &Turn) -> bool {
    matches!(turn, Turn::User(content) if content.text.starts_with(label(MessageKind::Notice)))
}

fn label(kind: MessageKind) -> &'static str {
    match kind {
        MessageKind::Prompt => "",
        MessageKind::Interjection => "USER INTERJECTION: ",
        MessageKind::Steering => "ORCHESTRATOR INTERJECTION: ",
        MessageKind::Report => "BACKGROUND REPORT (data, not from the user):\n",
        MessageKind::Notice => "NOTICE (from hakase, not from the user): ",
    }
}
