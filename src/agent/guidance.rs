//! Renders an agent's *guidance*, which is its rule files, the list of skills, its memory and its [`Situation`].
//!
//! Guidance first goes at the end of the system prompt. Later changes reach the agent as a message, so that
//! the system prompt stays the same and the provider's cache stays valid.

use super::Situation;
use crate::memory::Recollection;
use crate::messages::{Digest, GuidanceSnapshot, GuidanceVersions, PromptPrefix};
use crate::rules::{self, Rule, RuleError};

/// The source name under which the list of skills is tracked.
const SKILLS: &str = "skills";
const AGENTS: &str = "the list of agents";
const SITUATION: &str = "environment";
const SOUL: &str = "your character (SOUL.md)";
const MEMORY: &str = "your memory";

/// The current text of the rule files and of the list of skills.
pub struct Guidance {
    /// The name of each source, with its text.
    sections: Vec<(String, String)>,
    situation_version: Digest,
    /// The remote sources that could not be read. What the agent was last told about them still applies.
    unreachable: Vec<String>,
    /// The sources that are too long to be given whole.
    pub truncated: Vec<String>,
}

impl Guidance {
    /// Renders the guidance. Together, the rules get no more than about a quarter of the context window.
    pub fn new(
        rules: &[Rule],
        max_chars: usize,
        skills: &str,
        situation: Situation,
        window: Option<u64>,
    ) -> Self {
        // A rule for certain files reaches the agent when it reads or changes one of them.
        let rules: Vec<Rule> = rules.iter().filter(|rule| rule.paths.is_empty()).cloned().collect();
        let room = rules::max_total_chars(window);
        let lengths = rules.iter().map(|rule| rule.text.chars().count().min(max_chars)).collect();
        let limit = max_chars.min(fair_share(lengths, room));
        let skills = (!skills.is_empty()).then(|| (SKILLS.to_owned(), skills.to_owned()));
        let rendered = rules.iter().filter_map(|rule| Some((rule.source.clone(), rule.render(limit)?)));
        let is_unreachable = |rule: &&Rule| {
            matches!(rule.error, Some(RuleError::Unreadable(_))) && rule.source.contains("://")
        };
        let is_cut = |rule: &&Rule| rule.error.is_none() && rule.text.trim().chars().count() > limit;
        Self {
            // The situation comes last, since it differs the most between sessions.
            sections: skills
                .into_iter()
                .chain(rendered)
                .chain([(SITUATION.to_owned(), situation.text)])
                .collect(),
            situation_version: situation.version,
            truncated: rules.iter().filter(is_cut).map(|rule| rule.source.clone()).collect(),
            unreachable: rules.iter().filter(is_unreachable).map(|rule| rule.source.clone()).collect(),
        }
    }

    /// Adds the list of agents, before the list of skills and the rules.
    pub fn with_agents(mut self, list: String) -> Self {
        if !list.is_empty() {
            self.sections.insert(0, (AGENTS.to_owned(), list));
        }
        self
    }

    /// Adds `SOUL.md` before all else, and the memory's items before the situation.
    pub fn with_memory(mut self, Recollection { soul, items, .. }: &Recollection) -> Self {
        if !items.is_empty() {
            self.sections.insert(self.sections.len() - 1, (MEMORY.to_owned(), items.clone()));
        }
        if !soul.is_empty() {
            self.sections.insert(
                0,
                (SOUL.to_owned(), format!("# Your character, as the user has written it\n{soul}")),
            );
        }
        self
    }

    /// Applies `change` to the name and the text of every source.
    pub fn edit(mut self, change: impl Fn(&mut String)) -> Self {
        for (source, text) in &mut self.sections {
            change(source);
            change(text);
        }
        self
    }

    /// Appends the guidance to the system prompt, and records its versions.
    pub fn add_to(&self, mut prefix: PromptPrefix) -> PromptPrefix {
        let text = compose(self.sections.iter(), "### PROJECT CONTEXT FILES:");
        prefix.system += &text;
        PromptPrefix { brief: GuidanceSnapshot { bytes: text.len(), versions: self.versions() }, ..prefix }
    }

    /// Returns the message that updates an agent which has the `known` versions, and the versions that it has
    /// afterwards. Returns `None` if nothing has changed.
    pub fn update_since(&self, known: &GuidanceVersions) -> Option<(String, GuidanceVersions)> {
        let mut versions = self.versions();
        for (source, version) in known {
            if self.unreachable.contains(source) {
                versions.insert(source.clone(), version.clone());
            }
        }
        let changed = self.sections.iter().filter(|(source, _)| known.get(source) != versions.get(source));
        let gone = known.keys().filter(|source| !versions.contains_key(*source)).map(|source| {
            match source.as_str() {
                SKILLS => "\n\nThe skills that were listed are no longer on offer.".to_owned(),
                source => {
                    format!("\n\nPROJECT CONTEXT UPDATE: the instructions from {source} no longer apply.")
                }
            }
        });
        let text = compose(changed, "PROJECT CONTEXT UPDATE:") + &gone.collect::<String>();
        (!text.is_empty()).then(|| (format!("This replaces what you were told earlier.{text}"), versions))
    }

    fn versions(&self) -> GuidanceVersions {
        let digests =
            self.sections.iter().map(|(source, text)| (source.clone(), Digest::of(text.as_bytes())));
        let mut versions: GuidanceVersions = digests.collect();
        versions.insert(SITUATION.to_owned(), self.situation_version.clone());
        versions
    }
}

/// Appends the guidance of an old prompt prefix to a new one, so that the next request can still extend the
/// last.
pub fn keep_guidance(mut prefix: PromptPrefix, old: &PromptPrefix) -> PromptPrefix {
    prefix.system += old.system.get(old.system.len().saturating_sub(old.brief.bytes)..).unwrap_or_default();
    PromptPrefix { brief: old.brief.clone(), ..prefix }
}

/// Joins the sections, and puts `heading` before the first rule file.
fn compose<'a>(sections: impl Iterator<Item = &'a (String, String)>, heading: &str) -> String {
    let mut heading = Some(heading);
    let mut joined = String::new();
    for (source, text) in sections {
        if ![SKILLS, AGENTS, SITUATION, SOUL, MEMORY].contains(&source.as_str())
            && let Some(heading) = heading.take()
        {
            joined.extend(["\n\n", heading]);
        }
        joined.extend(["\n\n", text]);
    }
    joined
}

/// Returns the most room that each text may have, if the short ones leave their unused share to the long
/// ones.
fn fair_share(mut lengths: Vec<usize>, mut room: usize) -> usize {
    lengths.sort_unstable();
    for (index, length) in lengths.iter().enumerate() {
        match room / (lengths.len() - index) {
            share if *length > share => return share,
            _ => room -= length,
        }
    }
    usize::MAX
}
