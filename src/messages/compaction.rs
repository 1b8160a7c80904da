//! Records how a conversation was shortened. The original entries stay in the journal.

use serde::{Deserialize, Serialize};

use super::{Seq, Usage};

/// One shortening of a conversation. It stores where to cut, and the shortened text is derived from that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    /// The steps from this reply on are kept. Earlier ones lose their long results, or are replaced by
    /// `hand_off`.
    pub keeps_from: Seq,
    /// The user's messages from this entry on are the current request, which no hand-off replaces.
    pub request_from: Seq,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hand_off: Option<Summary>,
    /// The most bytes in each of the results and reports that stay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_limit: Option<usize>,
    /// The most bytes in each of the largest messages that the model has not seen yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_limit: Option<usize>,
    /// The estimated size of the request before the compaction.
    pub tokens_before: u64,
    /// The estimated size of the request after it.
    pub tokens_after: u64,
}

/// A summary that replaces the earlier steps of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub text: String,
    /// The run's open tasks, as the board had them.
    pub tasks: String,
    /// The model that was asked for the summary.
    pub model: String,
    /// Whether that model failed, so that the text is only an excerpt of the steps.
    pub is_excerpt: bool,
    pub usage: Option<Usage>,
}
