//! Lists the skills and the agents in a system prompt.
//!
//! A list that fits its room names everything. One that does not could never be complete, so the model has to search
//! anyway. It is then kept short, and begins with what matches the session's first prompt.

use std::borrow::Cow;

use crate::agent_files::AgentCatalog;
use crate::messages::text::{clip, count};
use crate::skills::Skill;
use crate::tools;

/// Descriptions are cut to each of these lengths in turn, before anything is left out.
const DESCRIPTION_CHARS: [usize; 4] = [1100, 400, 160, 100];

const SKILLS: Limits = Limits { noun: "skill", items: 80, bytes: 8_000, short_bytes: 1_200 };
const AGENTS: Limits = Limits { noun: "agent", items: 40, bytes: 4_000, short_bytes: 500 };

struct Limits {
    noun: &'static str,
    /// The most items and bytes of a complete list.
    items: usize,
    bytes: usize,
    /// The most bytes of a list that is not complete.
    short_bytes: usize,
}

struct Item<'a> {
    /// The skill, if the item is the first one in its folder. A complete list says where those lie.
    first_in_folder: Option<&'a Skill>,
    label: Cow<'a, str>,
    description: Cow<'a, str>,
}

/// Lists skills. Each comes with whether it must be labelled unverified.
pub fn list_skills(skills: &[(&Skill, bool)], window: Option<u64>, topic: &str) -> String {
    let mut items = Vec::with_capacity(skills.len());
    let mut last_folder = None;
    for (skill, is_unverified) in skills {
        let folder = Some(skill.search_folder.as_os_str());
        let mut label = Cow::from(&skill.name);
        if !skill.argument_hint.is_empty() {
            label = format!("{label} {}", skill.argument_hint).into();
        }
        if *is_unverified {
            label += " (unverified)";
        }
        let first_in_folder = (std::mem::replace(&mut last_folder, folder) != folder).then_some(*skill);
        items.push(Item { first_in_folder, label, description: skill.full_description() });
    }
    SKILLS.list(include_str!("prompts/skills.md"), &items, window, topic)
}

/// Lists the agents that the user has defined.
pub fn list_agents(catalog: &AgentCatalog, window: Option<u64>, topic: &str) -> String {
    AGENTS.list(include_str!("prompts/agents.md"), &agent_items(catalog), window, topic)
}

/// Returns whether [`list_agents`] leaves none out.
pub(super) fn names_all_agents(catalog: &AgentCatalog, window: Option<u64>) -> bool {
    catalog.offered().count() <= AGENTS.items && AGENTS.complete_list(&agent_items(catalog), window).is_some()
}

fn agent_items(catalog: &AgentCatalog) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    for agent in catalog.offered() {
        items.push(Item {
            first_in_folder: None,
            label: agent.name.as_str().into(),
            description: agent.description.as_str().into(),
        });
    }
    items
}

impl Limits {
    fn list(&self, introduction: &str, items: &[Item], window: Option<u64>, topic: &str) -> String {
        if items.is_empty() {
            return String::new();
        }
        let lines =
            self.complete_list(items, window).unwrap_or_else(|| self.short_list(items, window, topic));
        introduction.trim_end().to_owned() + &lines
    }

    fn complete_list(&self, items: &[Item], window: Option<u64>) -> Option<String> {
        let with_limit =
            |limit: usize| items.iter().map(|item| item.heading() + &item.line(limit)).collect::<String>();
        let mut lists = DESCRIPTION_CHARS.into_iter().filter(|_| items.len() <= self.items).map(with_limit);
        lists.find(|list| list.len() <= room(self.bytes, window))
    }

    fn short_list(&self, items: &[Item], window: Option<u64>, topic: &str) -> String {
        let texts: Vec<String> =
            items.iter().map(|item| [&*item.label, &item.description].join(" ")).collect();
        // Short words occur inside too many others to say anything.
        let words: Vec<&str> = topic.split_whitespace().filter(|word| word.chars().count() > 2).collect();
        let mut listed = Vec::new();
        let mut list = String::new();
        for index in tools::rank(&texts, &words.join(" ")).into_iter().chain(0..items.len()) {
            let line = items[index].line(DESCRIPTION_CHARS[3]);
            if list.len() + line.len() > room(self.short_bytes, window) {
                break;
            } else if !listed.contains(&index) {
                listed.push(index);
                list += &line;
            }
        }
        let more = count(items.len() - listed.len(), &format!("more {}", self.noun));
        format!("{list}\n{more}: search them with list_{}s.", self.noun)
    }
}

impl Item<'_> {
    fn heading(&self) -> String {
        self.first_in_folder.map(|skill| format!("\nLocation: {}", skill.location())).unwrap_or_default()
    }

    fn line(&self, limit: usize) -> String {
        format!("\n- {}: {}", self.label, clip(&self.description, limit))
    }
}

/// Returns `bytes`, or less in a small window.
fn room(bytes: usize, window: Option<u64>) -> usize {
    window.map_or(bytes, |tokens| bytes.min(tokens as usize / 8))
}
