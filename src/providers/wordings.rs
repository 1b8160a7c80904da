//! Maps the phrases in servers' errors to their meanings. To teach hakase a new wording, add it to the table.

use super::quirks::Quirk;

/// What a phrase in an error indicates.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    NoCredit,
    /// A subscription has reached its usage limit, which lifts after some hours.
    PlanLimit,
    RateLimit,
    /// One request has more tokens than the account may send in a minute, so waiting does not help.
    RequestExceedsRate,
    BadKey,
    NoSuchModel,
    Overflow,
    /// The size of the window follows these words.
    WindowIs,
    /// The error is about the limit on the reply.
    OutputField,
    /// The largest limit on the reply follows these words.
    OutputLimitIs,
    Moderated,
    /// The request was refused. This is for an error inside a stream, which has no status.
    Refusal,
    /// The request can never succeed, although some servers answer it with status 500.
    PermanentError,
    /// The model wrote a call that the server could not parse.
    UnreadableCall,
    AboutImages,
    AboutThinking,
    /// The server knows a field, and not the value that it was given.
    BadValue,
    /// The server has this quirk.
    Has(Quirk),
}

/// The phrases for each meaning, in lower case. Among the quirks, the more specific come first.
const WORDINGS: &[(Meaning, &[&str])] = &[
    (
        Meaning::NoCredit,
        &[
            "insufficient_quota",
            "credit_balance_exhausted",
            "spend_limit",
            "credit balance is too low",
            "specified api usage limits",
            "insufficient balance",
            "insufficient credits",
            "used all available credits",
        ],
    ),
    (Meaning::PlanLimit, &["subscription_sharing_usage_limit_exceeded"]),
    (Meaning::RateLimit, &["rate_limit", "slow_down"]),
    (Meaning::RequestExceedsRate, &["request too large for"]),
    (
        Meaning::BadKey,
        &[
            "api_key_invalid",
            "api key not valid",
            "api key expired",
            "invalid_api_key",
            "invalid api key",
            "incorrect api key",
            "authentication_error",
            "subscription_sharing_invalid_user",
        ],
    ),
    (
        Meaning::NoSuchModel,
        &[
            "model_not_found",
            "model_decommissioned",
            "not a valid model",
            "invalid model",
            "model not exist",
            "model not found",
            "model identifier is invalid",
            "deploymentnotfound",
            "not_found_error",
            "unexpected endpoint",
            "no models loaded",
        ],
    ),
    (
        Meaning::Overflow,
        &[
            "context_length",
            "context length",
            "context_size",
            "context size",
            "context window",
            "context limit",
            "exceed the configured limit",
            "prompt is too long",
            "prompt too long",
            "prompt exceeds max length",
            "input is too long",
            "maximum prompt length",
            "maximum allowed input length",
            "exceeded model token limit",
            "range of input length",
            "prompt token count of",
            "maximum number of tokens allowed",
            "reduce the length of the messages",
            "too large for model with",
            "trying to keep the first",
            "request_too_large",
        ],
    ),
    (
        Meaning::WindowIs,
        &[
            "\"n_ctx\":",
            "available context size",
            "maximum context length is",
            "maximum prompt length is",
            "maximum allowed input length of",
            "exceeded model token limit:",
            "input length should be [1,",
            "configured limit of",
            "exceeds the limit of",
            "maximum number of tokens allowed",
            "too large for model with",
            "context length of only",
            "context length of",
            "): limit",
            ">",
        ],
    ),
    (Meaning::OutputField, &["max_tokens", "max_completion_tokens", "max_output_tokens"]),
    (
        Meaning::OutputLimitIs,
        &[
            "supports at most",
            "max_tokens is [1,",
            "max_tokens should be [1,",
            "less than or equal to",
            "max_total_tokens=",
            "max_model_len=",
            "can only afford",
            ">",
        ],
    ),
    (Meaning::Moderated, &["moderation", "flagged"]),
    (
        Meaning::Refusal,
        &[
            "invalid_request_error",
            "invalid_prompt",
            "invalid_encrypted_content",
            "_policy",
            "_image",
            "image_",
            "data_residency",
        ],
    ),
    (
        Meaning::PermanentError,
        &["must alternate", "image input", "--jinja", "does not support", "more system memory"],
    ),
    (Meaning::UnreadableCall, &["tool_use_failed"]),
    (Meaning::AboutImages, &["image", "vision", "multimodal", "multi-modal", "content must be a string"]),
    (Meaning::AboutThinking, &["effort", "output_config", "think", "reasoning"]),
    (
        Meaning::BadValue,
        &["value", "input should be", "one of", "level", "disabled", "'none'", "xhigh", "'max'"],
    ),
    (Meaning::Has(Quirk::NoStreamOptions), &["stream_options"]),
    (Meaning::Has(Quirk::NoCacheHints), &["prompt_cache_key", "cache_control", "session_id"]),
    (Meaning::Has(Quirk::NoBlockBinding), &["block_binding", "anthropic-beta"]),
    (Meaning::Has(Quirk::CompletionTokens), &["max_completion_tokens"]),
    (Meaning::Has(Quirk::StrictTurns), &["after role 'tool'", "must alternate"]),
    (Meaning::Has(Quirk::NeedsReasoningContent), &["must be passed back", "reasoning_content is missing"]),
    (Meaning::Has(Quirk::NoReasoningContent), &["reasoning_content", "'reasoning'", ".reasoning"]),
    (Meaning::Has(Quirk::NeedsReasoningContent), &["reasoning_content"]),
    (Meaning::Has(Quirk::SignsCalls), &["thought_signature", "thought signature"]),
    (Meaning::Has(Quirk::NoThinking), &["encrypted content is not supported"]),
    (
        Meaning::Has(Quirk::StaleEchoes),
        &[
            "signature",
            "encrypted",
            "different conversation",
            "reasoning_details",
            "reasoning_text",
            "redacted_thinking",
            "thinking block",
            "'rs_",
        ],
    ),
    (Meaning::Has(Quirk::NoReasoningWithTools), &["function tools with reasoning"]),
    (Meaning::Has(Quirk::NoSummary), &["reasoning.summary", "reasoning summar"]),
    (
        Meaning::Has(Quirk::ThinksByBudget),
        &["adaptive", "thinking level is not supported", "thinking_level is not supported"],
    ),
];

impl Meaning {
    /// Returns whether the error, in lower case, has one of this meaning's phrases.
    pub fn is_in(self, server_text: &str) -> bool {
        self.phrases().any(|phrase| server_text.contains(phrase))
    }

    /// Returns the number that directly follows one of this meaning's phrases, which are tried in order.
    pub fn number_in(self, server_text: &str) -> Option<u64> {
        self.phrases().find_map(|phrase| number_after(server_text, phrase))
    }

    fn phrases(self) -> impl Iterator<Item = &'static str> {
        WORDINGS
            .iter()
            .filter(move |(meaning, _)| *meaning == self)
            .flat_map(|(_, phrases)| *phrases)
            .copied()
    }
}

/// Returns the quirks that a refusal points to, the likeliest first.
pub fn quirks_in(server_text: &str) -> impl Iterator<Item = Quirk> {
    WORDINGS.iter().filter_map(|(meaning, phrases)| match meaning {
        Meaning::Has(quirk) if phrases.iter().any(|phrase| server_text.contains(phrase)) => Some(*quirk),
        _ => None,
    })
}

/// Returns the first number that directly follows the phrase. It may have commas between its digits.
pub fn number_after(text: &str, phrase: &str) -> Option<u64> {
    text.split(phrase).skip(1).find_map(|rest| {
        let rest = rest.trim_start_matches([' ', '(', '`']);
        let digits = rest.split(|c: char| !c.is_ascii_digit() && c != ',').next()?;
        digits.replace(',', "").parse().ok()
    })
}
