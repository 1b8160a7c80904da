//! The ways in which servers depart from their wire: known for some, and learnt from the refusals of the others.

use super::Failure;
use super::diagnosis::number_after;
use crate::config::{ModelConfig, Provider, Server};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    NoStreamOptions,
    NoCacheHints,
    /// It caches only with `cache_control`, although the wire is Chat Completions.
    CachesOnRequest,
    /// The output limit is `max_completion_tokens`.
    CompletionTokens,
    NoReasoningWithTools,
    NoSummary,
    NoBlockBinding,
    /// A reply has run into the usual output limit, so that no longer applies.
    WritesAtLength,
    NoEffort,
    NoThinking,
    NeedsReasoningContent,
    NoReasoningContent,
    /// The user may follow neither a tool's result nor another message of the user.
    StrictTurns,
    /// It is Gemini behind Chat Completions.
    SignsCalls,
    /// It refuses the signatures in this conversation. This one holds for a single call.
    StaleEchoes,
}

/// Words of a refusal, and the quirk that they point to. The more specific come first.
const CLUES: &[(&[&str], Quirk)] = &[
    (&["stream_options"], Quirk::NoStreamOptions),
    (&["prompt_cache_key", "cache_control"], Quirk::NoCacheHints),
    (&["block_binding", "anthropic-beta"], Quirk::NoBlockBinding),
    (&["max_completion_tokens"], Quirk::CompletionTokens),
    (&["after role 'tool'", "must alternate"], Quirk::StrictTurns),
    (&["reasoning_content"], Quirk::NoReasoningContent),
    (&["reasoning_content"], Quirk::NeedsReasoningContent),
    (&["thought_signature", "thought signature"], Quirk::SignsCalls),
    (&["encrypted content is not supported"], Quirk::NoThinking),
    (
        &[
            "signature",
            "encrypted",
            "different conversation",
            "reasoning_details",
            "redacted_thinking",
            "thinking block",
            "'rs_",
        ],
        Quirk::StaleEchoes,
    ),
    (&["function tools with reasoning"], Quirk::NoReasoningWithTools),
    (&["reasoning.summary", "reasoning summar"], Quirk::NoSummary),
    (&["effort", "output_config", "thinking", "reasoning"], Quirk::NoEffort),
    (&["thinking", "reasoning", "'include'"], Quirk::NoThinking),
];

/// The largest output that the model allows follows these words.
const OUTPUT_LIMITS: &[&str] = &["supports at most", "max_tokens is [1,", "less than or equal to"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quirks {
    list: Vec<Quirk>,
    pub output_limit: Option<u64>,
}

impl Quirks {
    /// What is known beforehand, which saves a refused request.
    pub fn of(model: &ModelConfig) -> Self {
        let host = match &model.server {
            Server::Remote(remote) => remote.base_url.host_str().unwrap_or_default(),
            Server::Local(_) => "",
        };
        let (name, provider) = (model.name.as_str(), model.provider);
        let mut list = match host {
            "api.openai.com" => vec![Quirk::CompletionTokens],
            "api.mistral.ai" => vec![Quirk::NoStreamOptions, Quirk::StrictTurns],
            "api.deepseek.com" => vec![Quirk::NeedsReasoningContent],
            "api.groq.com" => vec![Quirk::NoReasoningContent],
            "generativelanguage.googleapis.com" => vec![Quirk::SignsCalls],
            _ if provider == Provider::OpenAi => vec![Quirk::CompletionTokens],
            _ => Vec::new(),
        };
        if list == [Quirk::CompletionTokens] && (name.starts_with("gpt-5.6") || name.starts_with("gpt-6")) {
            list.push(Quirk::NoReasoningWithTools);
        }
        if (provider == Provider::OpenRouter || host == "openrouter.ai") && name.starts_with("anthropic/") {
            list.push(Quirk::CachesOnRequest);
        }
        Self { list, output_limit: None }
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.list.contains(&quirk)
    }

    /// These quirks with one more, for each that could explain the refusal, the likeliest first.
    pub fn guesses(&self, refusal: &Failure) -> impl Iterator<Item = Self> {
        let said = refusal.said.as_str();
        let is_about_output = ["max_tokens", "max_completion_tokens", "max_output_tokens"]
            .iter()
            .any(|field| said.contains(field));
        let limit = number_after(said, OUTPUT_LIMITS)
            .or_else(|| number_after(said.split_once("max_tokens:")?.1, &[">"]));
        let limit =
            limit.filter(|&limit| is_about_output && self.output_limit.is_none_or(|known| limit < known));
        let clues = CLUES
            .iter()
            .filter(move |(words, quirk)| !self.has(*quirk) && words.iter().any(|word| said.contains(word)));
        let with_limit = limit.map(|limit| Self { output_limit: Some(limit), ..self.clone() });
        with_limit
            .into_iter()
            .chain(clues.map(|(_, quirk)| Self { list: [&self.list[..], &[*quirk]].concat(), ..*self }))
    }

    pub fn add(&mut self, quirk: Quirk) {
        if !self.has(quirk) {
            self.list.push(quirk);
        }
    }

    /// Keeps what made a request succeed.
    pub fn learn(&mut self, proven: &Self) {
        proven.list.iter().filter(|quirk| **quirk != Quirk::StaleEchoes).for_each(|quirk| self.add(*quirk));
        self.output_limit = proven.output_limit.or(self.output_limit);
    }

    pub fn ignores_thinking_level(&self) -> bool {
        self.has(Quirk::NoEffort) || self.has(Quirk::NoThinking)
    }
}
