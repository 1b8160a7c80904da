//! The ways in which servers depart from their wire: known for some, and learnt from the refusals of the others.

use std::iter::successors;

use super::wordings::{Meaning, quirks_in};
use super::{Cause, Failure};
use crate::config::{Effort, ModelConfig, Provider, Server, Thinking};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    NoStreamOptions,
    NoCacheHints,
    /// It caches only with `cache_control`, although the wire is Chat Completions.
    CachesOnRequest,
    /// It sends the requests that have one `session_id` to one provider, whose cache then serves them.
    RoutesBySession,
    /// The output limit is `max_completion_tokens`.
    CompletionTokens,
    NoReasoningWithTools,
    NoSummary,
    NoBlockBinding,
    /// It takes a number of tokens to think with, in place of a level.
    ThinksByBudget,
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

/// What is known beforehand, which saves a refused request: a host, how the model's name begins, and the quirks.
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
const LEAST_AFFORDABLE_TOKENS: u64 = 2_048;

#[derive(Clone, Debug, PartialEq)]
pub struct Quirks {
    list: Vec<Quirk>,
    /// The most that the server lets a reply have.
    pub output_limit: Option<u64>,
    /// The configured level, or the nearest that the model takes.
    pub thinking: Thinking,
    /// The server is Ollama, and is asked through its own API for this window.
    pub ollama_window: Option<u64>,
}

impl Quirks {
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

    /// These quirks with one change, for each that could explain the failure, the likeliest first.
    pub fn guesses(&self, failure: &Failure) -> Vec<Self> {
        let said = failure.said.as_str();
        let limit = Meaning::OutputLimitIs.number_in(said).filter(|&limit| {
            Meaning::OutputField.is_in(said) && self.output_limit.is_none_or(|known| limit < known)
        });
        let with_limit = |limit| Self { output_limit: Some(limit), ..self.clone() };
        match failure.cause {
            Cause::Refusal => {}
            // OpenRouter sets money aside for the longest reply that the request allows.
            Cause::Credit => {
                return Vec::from_iter(
                    limit.filter(|&limit| limit >= LEAST_AFFORDABLE_TOKENS).map(with_limit),
                );
            }
            _ => return Vec::new(),
        }
        let mut guesses = Vec::from_iter(limit.map(with_limit));
        // A refusal of "disabled" advises adaptive thinking, which says nothing against that.
        let is_plausible = |quirk: &Quirk| *quirk != Quirk::ThinksByBudget || !said.contains("disabled");
        guesses.extend(quirks_in(said).filter(is_plausible).filter_map(|quirk| self.with(quirk)));
        if Meaning::AboutThinking.is_in(said) {
            let nearest = nearest_level(self.thinking).filter(|_| Meaning::BadValue.is_in(said));
            let levels = successors(nearest, |level| nearest_level(*level)).chain([Thinking::Default]);
            guesses.extend(levels.map(|thinking| Self { thinking, ..self.clone() }));
        }
        if ["thinking", "reasoning", "'include'"].iter().any(|word| said.contains(word)) {
            let without = self.with(Quirk::NoThinking);
            guesses.extend(without.map(|quirks| Self { thinking: Thinking::Default, ..quirks }));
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

    /// `None` if it is among them already.
    fn with(&self, quirk: Quirk) -> Option<Self> {
        (!self.has(quirk)).then(|| Self { list: [&self.list[..], &[quirk]].concat(), ..self.clone() })
    }
}

/// The level to try when a model refuses this one. Every model that has levels has `high`.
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
