//! Tracks the ways in which servers depart from their wire format. Some are known in advance, and the others
//! are learnt from refusals.

use std::iter::successors;

use super::wordings::{Meaning, quirks_in};
use super::{Cause, Failure};
use crate::config::{Effort, ModelConfig, Provider, Server, Thinking};

/// One way in which a request must be adjusted for a server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// The server refuses `stream_options`.
    NoStreamOptions,
    /// The server refuses `cache_control`, `prompt_cache_key` or `session_id`.
    NoCacheHints,
    /// The server caches only with `cache_control`, although it speaks Chat Completions.
    CachesOnRequest,
    /// The server routes requests with the same `session_id` to one provider, whose cache then serves them.
    RoutesBySession,
    /// The output limit is `max_completion_tokens`.
    CompletionTokens,
    /// The server accepts tools only if reasoning is turned off.
    NoReasoningWithTools,
    /// The server refuses to summarise reasoning.
    NoSummary,
    /// The server does not know Anthropic's `block_binding` option.
    NoBlockBinding,
    /// The model takes a budget of thinking tokens in place of a level.
    ThinksByBudget,
    /// The server refuses all options about thinking.
    NoThinking,
    /// The server wants `reasoning_content` on every earlier reply.
    NeedsReasoningContent,
    /// The server refuses reasoning on earlier replies.
    NoReasoningContent,
    /// A user message may follow neither a tool's result nor another user message.
    StrictTurns,
    /// The model is Gemini behind Chat Completions, so tool calls need a signature.
    SignsCalls,
    /// The server refuses the signatures in this conversation. This quirk holds for a single call, and is not
    /// learnt.
    StaleEchoes,
}

/// The quirks that are known in advance, which saves a refused request. Each row has a host, a prefix of the
/// model's name, and the quirks.
const KNOWN: &[(&str, &str, &[Quirk])] = &[
    ("api.openai.com", "", &[Quirk::CompletionTokens]),
    ("api.mistral.ai", "", &[Quirk::NoStreamOptions, Quirk::StrictTurns]),
    ("api.deepseek.com", "", &[Quirk::NeedsReasoningContent]),
    ("api.groq.com", "", &[Quirk::NoReasoningContent]),
    ("api.anthropic.com", "claude-haiku-4", &[Quirk::ThinksByBudget]),
    ("generativelanguage.googleapis.com", "", &[Quirk::SignsCalls]),
    ("generativelanguage.googleapis.com", "gemini-2", &[Quirk::ThinksByBudget]),
    ("openrouter.ai", "", &[Quirk::RoutesBySession]),
    ("openrouter.ai", "anthropic/", &[Quirk::CachesOnRequest]),
    ("openrouter.ai", "~anthropic/", &[Quirk::CachesOnRequest]),
    // These routers and presets may choose Claude.
    ("openrouter.ai", "openrouter/", &[Quirk::CachesOnRequest]),
    ("openrouter.ai", "@preset/", &[Quirk::CachesOnRequest]),
];

/// A balance that pays for fewer output tokens than this counts as spent.
const MIN_AFFORDABLE_TOKENS: u64 = 2_048;

/// All the adjustments that are made to one model's requests.
#[derive(Clone, Debug, PartialEq)]
pub struct Quirks {
    list: Vec<Quirk>,
    /// The most output tokens that the server allows, if it has said so.
    pub output_limit: Option<u64>,
    /// The configured level, or the nearest that the model takes.
    pub thinking: Thinking,
    /// The context window to ask for, if the server is Ollama. Its own API is then used.
    pub ollama_window: Option<u64>,
}

impl Quirks {
    /// Returns the quirks that are known for a model before any call.
    pub fn of(model: &ModelConfig) -> Self {
        let host = match &model.server {
            Server::Remote(remote) => remote.base_url.host_str().unwrap_or_default(),
            Server::Local(_) => "",
        };
        // A gateway that stands for these providers passes their quirks on.
        let behind_gateway = match model.provider {
            Provider::OpenAi => "api.openai.com",
            Provider::OpenRouter => "openrouter.ai",
            _ => "",
        };
        let host = if KNOWN.iter().any(|(known, ..)| *known == host) { host } else { behind_gateway };
        let rows = KNOWN.iter().filter(|(known, prefix, _)| *known == host && model.name.starts_with(prefix));
        let list = rows.flat_map(|(.., quirks)| *quirks).copied().collect();
        Self { list, output_limit: None, thinking: model.thinking, ollama_window: None }
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.list.contains(&quirk)
    }

    /// Returns a copy of these quirks for each single change that could explain the failure, the likeliest
    /// first.
    pub fn guesses(&self, failure: &Failure) -> Vec<Self> {
        let server_text = failure.server_text.as_str();
        let limit = Meaning::OutputLimitIs.number_in(server_text).filter(|&limit| {
            Meaning::OutputField.is_in(server_text) && self.output_limit.is_none_or(|known| limit < known)
        });
        let with_limit = |limit| Self { output_limit: Some(limit), ..self.clone() };
        match failure.cause {
            Cause::Refusal => {}
            // OpenRouter sets money aside for the longest reply that the request allows.
            Cause::Credit => {
                return Vec::from_iter(limit.filter(|&limit| limit >= MIN_AFFORDABLE_TOKENS).map(with_limit));
            }
            _ => return Vec::new(),
        }
        let mut guesses = Vec::from_iter(limit.map(with_limit));
        // A refusal of "disabled" advises adaptive thinking, which says nothing against that.
        let is_plausible =
            |quirk: &Quirk| *quirk != Quirk::ThinksByBudget || !server_text.contains("disabled");
        guesses.extend(quirks_in(server_text).filter(is_plausible).filter_map(|quirk| self.with(quirk)));
        if Meaning::AboutThinking.is_in(server_text) {
            let nearest = nearest_level(self.thinking).filter(|_| Meaning::BadValue.is_in(server_text));
            let levels = successors(nearest, |level| nearest_level(*level)).chain([Thinking::Default]);
            guesses.extend(levels.map(|thinking| Self { thinking, ..self.clone() }));
        }
        if ["thinking", "reasoning", "'include'"].iter().any(|word| server_text.contains(word)) {
            let without = self.with(Quirk::NoThinking);
            if let Some(quirks) = without {
                guesses.push(Self { thinking: Thinking::Default, ..quirks });
            }
        }
        guesses
    }

    /// Keeps what made a request succeed.
    pub fn learn(&mut self, proven: &Self) {
        for quirk in proven.list.iter().filter(|quirk| **quirk != Quirk::StaleEchoes) {
            if !self.has(*quirk) {
                self.list.push(*quirk);
            }
        }
        self.output_limit = proven.output_limit.or(self.output_limit);
        self.thinking = proven.thinking;
    }

    /// Returns a copy with the quirk added, or `None` if it is there already.
    fn with(&self, quirk: Quirk) -> Option<Self> {
        (!self.has(quirk)).then(|| Self { list: [&self.list[..], &[quirk]].concat(), ..self.clone() })
    }
}

/// Returns the level to try when a model refuses this one. Every model that has levels has `high`.
fn nearest_level(refused: Thinking) -> Option<Thinking> {
    let effort = match refused {
        Thinking::Off => Effort::Low,
        Thinking::Effort(Effort::Low) => Effort::Medium,
        Thinking::Effort(Effort::Medium | Effort::ExtraHigh) => Effort::High,
        Thinking::Effort(Effort::Maximum) => Effort::ExtraHigh,
        Thinking::Effort(Effort::High) | Thinking::Default => return None,
    };
    Some(Thinking::Effort(effort))
}
