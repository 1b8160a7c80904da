//! The rule files and the list of skills as an agent reads them: in its system prompt, and later as news.

use crate::messages::text::{clip, count};
use crate::messages::{Digest, GuidanceSnapshot, GuidanceVersions, PromptPrefix};
use crate::rules::{self, Rule, RuleError};
use crate::skills::Skill;

/// Stands for the list of skills among the sources.
const SKILLS: &str = "skills";
const MAX_SKILL_CHARS: usize = 8_000;
/// Descriptions are cut to each of these in turn, before any skill is left out.
const DESCRIPTION_CHARS: [usize; 3] = [1100, 400, 160];

pub struct Guidance {
    /// Each source with its text.
    sections: Vec<(String, String)>,
    /// Sources that could not be read. What the agent was told of them stands.
    unknown: Vec<String>,
    /// Sources that are too long to be given whole.
    pub truncated: Vec<String>,
}

impl Guidance {
    /// Together the rules get no more than about a quarter of the window.
    pub fn new(rules: &[Rule], max_chars: usize, skills: &str, window: Option<u64>) -> Self {
        let room = rules::room_in(window);
        let limit = max_chars
            .min(share(rules.iter().map(|rule| rule.text.chars().count().min(max_chars)).collect(), room));
        let skills = (!skills.is_empty()).then(|| (SKILLS.to_owned(), skills.to_owned()));
        let rendered = rules.iter().filter_map(|rule| Some((rule.source.clone(), rule.render(limit)?)));
        let is_unreachable =
            |rule: &&Rule| matches!(rule.flaw, Some(RuleError::Unreadable(_))) && rule.source.contains("://");
        let is_cut = |rule: &&Rule| rule.flaw.is_none() && rule.text.trim().chars().count() > limit;
        Self {
            sections: skills.into_iter().chain(rendered).collect(),
            truncated: rules.iter().filter(is_cut).map(|rule| rule.source.clone()).collect(),
            unknown: rules.iter().filter(is_unreachable).map(|rule| rule.source.clone()).collect(),
        }
    }

    pub fn edit(mut self, change: impl Fn(&mut String)) -> Self {
        self.sections.iter_mut().for_each(|(source, text)| [source, text].into_iter().for_each(&change));
        self
    }

    pub fn add_to(&self, mut pin: PromptPrefix) -> PromptPrefix {
        let text = compose(self.sections.iter(), "### PROJECT CONTEXT FILES:");
        pin.system += &text;
        PromptPrefix { brief: GuidanceSnapshot { bytes: text.len(), versions: self.versions() }, ..pin }
    }

    /// What an agent that knows `told` must hear, and what it knows then.
    pub fn news(&self, told: &GuidanceVersions) -> Option<(String, GuidanceVersions)> {
        let mut versions = self.versions();
        versions.extend(
            told.iter()
                .filter(|(source, _)| self.unknown.contains(source))
                .map(|(a, b)| (a.clone(), b.clone())),
        );
        let changed = self.sections.iter().filter(|(source, _)| told.get(source) != versions.get(source));
        let gone = told.keys().filter(|source| !versions.contains_key(*source)).map(|source| {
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
        self.sections.iter().map(|(source, text)| (source.clone(), Digest::of(text.as_bytes()))).collect()
    }
}

/// A new pin with the guidance of an old one, so that a request can still extend the last.
pub fn keep_brief(mut pin: PromptPrefix, old: &PromptPrefix) -> PromptPrefix {
    pin.system += old.system.get(old.system.len().saturating_sub(old.brief.bytes)..).unwrap_or_default();
    PromptPrefix { brief: old.brief.clone(), ..pin }
}

/// Each skill comes with whether it must be labelled unverified.
pub fn list_skills(skills: &[(&Skill, bool)], window: Option<u64>) -> String {
    let room = window.map_or(MAX_SKILL_CHARS, |tokens| MAX_SKILL_CHARS.min(tokens as usize / 8));
    let lines = |limit: usize| {
        skills.iter().enumerate().map(move |(at, (skill, is_unverified))| {
            let is_first_there = at == 0 || skills[at - 1].0.place != skill.place;
            let place =
                if is_first_there { format!("\nLocation: {}", skill.location()) } else { String::new() };
            let name = format!("{} {}", skill.name, skill.argument_hint);
            let label = if *is_unverified { " (unverified)" } else { "" };
            format!("{place}\n- {}{label}: {}", name.trim_end(), clip(&skill.about(), limit))
        })
    };
    let fits = |limit: &usize| lines(*limit).map(|line| line.len()).sum::<usize>() <= room;
    let (limit, mut left) = (DESCRIPTION_CHARS.into_iter().find(fits).unwrap_or(DESCRIPTION_CHARS[2]), room);
    let mut listed: Vec<String> = lines(limit)
        .take_while(|line| left.checked_sub(line.len()).map(|rest| left = rest).is_some())
        .collect();
    match skills.len() - listed.len() {
        _ if skills.is_empty() => return String::new(),
        0 => {}
        more => listed.push(format!("\n{}: search them with list_skills.", count(more, "more skill"))),
    }
    include_str!("prompts/skills.md").trim_end().to_owned() + &listed.concat()
}

/// The rules stand together under one heading.
fn compose<'a>(sections: impl Iterator<Item = &'a (String, String)>, heading: &str) -> String {
    let mut heading = Some(heading);
    let parts =
        sections.flat_map(|(source, text)| [heading.take_if(|_| source != SKILLS), Some(text.as_str())]);
    parts.flatten().flat_map(|part| ["\n\n", part]).collect()
}

/// The most that each may have, if the short ones leave their share to the long ones.
fn share(mut lengths: Vec<usize>, mut room: usize) -> usize {
    lengths.sort_unstable();
    for (at, length) in lengths.iter().enumerate() {
        match room / (lengths.len() - at) {
            share if *length > share => return share,
            _ => room -= length,
        }
    }
    usize::MAX
}
