//! How a conversation was shortened. The entries themselves stay in the journal.

use serde::{Deserialize, Serialize};

use super::{Seq, Usage};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    /// The steps from this reply on are the last ones. Earlier ones lose their long results, or give way to `hand_off`.
    pub keeps_from: Seq,
    /// The user's messages from this entry on are the current request, which no hand-off replaces.
    pub request_from: Seq,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hand_off: Option<HandOff>,
    /// The most bytes in each of the results and reports that stay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_limit: Option<usize>,
    /// The most bytes in each of the largest messages that the model has yet to hear.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_limit: Option<usize>,
    /// Estimates.
    pub tokens_before: u64,
    pub tokens_after: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HandOff {
    pub text: String,
    /// The run's open tasks, as the board had them.
    pub tasks: String,
    /// The model that was asked for it. If that failed, the text is an excerpt.
    pub model: String,
    pub is_excerpt: bool,
    pub usage: Option<Usage>,
}
