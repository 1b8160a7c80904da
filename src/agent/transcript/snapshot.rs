//! Copies out of a transcript what a model request needs, so that the call can run while new entries arrive.

use std::collections::HashMap;
use std::sync::Arc;

use super::Transcript;
use crate::messages::{Description, Image, PromptPrefix, Seq, Turn};

/// Everything that a model request is built from, as of one entry.
#[derive(Clone)]
pub struct RequestSnapshot {
    /// The last entry that the request includes.
    pub last_entry: Seq,
    pub prefix: Arc<PromptPrefix>,
    pub turns: Vec<Arc<Turn>>,
    /// The text that replaces each image for a model that cannot see.
    pub descriptions: Arc<HashMap<Image, Description>>,
    /// Whether any request has changed earlier history, instead of extending the request before it.
    pub is_rewritten: bool,
    /// A cautious estimate of the tokens that the context window has left for the reply.
    pub output_room: Option<u64>,
}

impl Transcript {
    /// Returns the input of the next request, or `None` if no system prompt and tools are stored yet.
    pub fn snapshot(&self, window: Option<u64>) -> Option<RequestSnapshot> {
        Some(RequestSnapshot {
            last_entry: self.seen,
            prefix: self.prefix.clone()?,
            turns: self.context.all().map(|item| item.turn.clone()).collect(),
            descriptions: self.descriptions.clone(),
            is_rewritten: self.is_rewritten,
            output_room: window.map(|window| (window.saturating_sub(self.tokens()) / 4 * 3).max(window / 16)),
        })
    }
}
