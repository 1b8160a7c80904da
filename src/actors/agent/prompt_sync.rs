//! Keeps what an agent is given current: its pinned prompt and tools, its rules, and its list of skills.

use std::sync::Arc;

use super::{Agent, Message};
use crate::actors::supervision::Tasks;
use crate::agent::{Guidance, build_prefix, keep_brief, list_skills};
use crate::journal;
use crate::mcp::TIMEOUT;
use crate::messages::text::count;
use crate::messages::{Entry, EventKind, MessageKind, PromptPrefix};
use crate::rules::Rule;
use crate::skills::Scope;
use crate::tools::{self, mcp};

const MAX_SKILL_WARNINGS: usize = 3;

/// What the agent was last checked against.
pub(super) struct PromptInputs {
    edition: u64,
    loaded: Vec<String>,
    rules: Arc<[Rule]>,
}

impl Agent {
    /// Returns whether the model can be called now. If not, the agent is rung when it can.
    pub(super) fn refresh_prompt(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<bool> {
        let (services, role) = (&self.session.services, self.role);
        if services.servers.are_awaited(role) || !services.library.rules.is_fetched() {
            self.await_sources(tasks);
            return Ok(false);
        }
        let (edition, loaded, rules) = (
            services.servers.edition(role),
            self.transcript.loaded_tools(),
            services.library.rules.current(),
        );
        let is_same = |last: &PromptInputs| {
            last.edition == edition && last.loaded == loaded && Arc::ptr_eq(&last.rules, &rules)
        };
        if self.equipment.as_ref().is_some_and(is_same) && self.transcript.told().is_some() {
            return Ok(true);
        }
        self.warn_of_flaws(&rules);
        let entries = self.changes(&rules);
        self.equipment = Some(PromptInputs { edition, loaded: loaded.to_vec(), rules });
        if entries.is_empty() {
            return Ok(true);
        }
        self.record(entries).map(|()| false)
    }

    /// Guidance that has changed is told as news, since a new system prompt would void the provider's cache.
    fn changes(&self, rules: &[Rule]) -> Vec<Entry> {
        let (session, role, pinned, told) =
            (&self.session, self.role, self.transcript.pin(), self.transcript.told());
        let window = session.models.of(role).current().config().context_tokens;
        let bare = || build_prefix(role, &session.terms, window, &session.services);
        let mut pin = match pinned.filter(|_| told.is_some()) {
            Some(pinned) if self.transcript.is_open_to_a_pin() => keep_brief(bare(), pinned),
            Some(pinned) => PromptPrefix::clone(pinned),
            None => bare(),
        };
        let guidance = self.guidance(rules, &pin, window);
        if told.is_none() {
            pin = guidance.add_to(pin);
        }
        pin.tools.retain(|tool| !mcp::is_from_mcp(&tool.name));
        let earlier = pinned.map(|pinned| pinned.tools.as_slice()).unwrap_or_default();
        pin.tools.extend(mcp::offer(
            &session.services.servers,
            role,
            self.window(),
            self.transcript.loaded_tools(),
            earlier,
        ));
        let is_current = told.is_some() && pinned.is_some_and(|pinned| **pinned == pin);
        let news = told.and_then(|told| guidance.news(told));
        let news = news
            .map(|(text, versions)| [Entry::Briefed(versions), Entry::message(MessageKind::Notice, text)]);
        let is_new = self.id.is_orchestrator() && (told.is_none() || news.is_some());
        let warnings = guidance.truncated.iter().filter(|_| is_new).map(|source| {
            Entry::Warned(format!(
                "{source} is too long for the model to be given all of it; it is told where to read the rest"
            ))
        });
        (!is_current)
            .then_some(Entry::Pinned(pin))
            .into_iter()
            .chain(news.into_iter().flatten())
            .chain(warnings)
            .collect()
    }

    fn guidance(&self, rules: &[Rule], pin: &PromptPrefix, window: Option<u64>) -> Guidance {
        let (services, means) = (&self.session.services, self.session.services.means());
        let library = &services.library;
        let offered = library
            .catalog
            .skills
            .iter()
            .filter(|skill| skill.is_automatic && !skill.needs.lacks_tools(&means));
        let labelled =
            offered.map(|skill| (skill, skill.scope == Scope::Project && !library.places.is_verified(skill)));
        let skills = if tools::loads_skills(pin) {
            list_skills(&labelled.collect::<Vec<_>>(), window)
        } else {
            String::new()
        };
        let rules = if library.rules.applies_to(self.role) { rules } else { &[] };
        Guidance::new(rules, library.rules.max_chars(), &skills, self.window())
            .edit(|text| services.secrets.hide_in(text))
    }

    /// Once for each run, and again for a rule file that goes wrong during it.
    fn warn_of_flaws(&self, rules: &[Rule]) {
        let (services, last) = (&self.session.services, self.equipment.as_ref());
        let earlier: Vec<String> =
            last.iter().flat_map(|last| last.rules.iter()).filter_map(Rule::warning).collect();
        let mut skills = services.library.catalog.warnings().filter(|_| last.is_none());
        let mut warnings: Vec<String> = skills.by_ref().take(MAX_SKILL_WARNINGS).collect();
        let more = Some(skills.count()).filter(|more| *more > 0);
        warnings.extend(
            more.map(|more| format!("`hakase skill list` names {} like that", count(more, "more skill"))),
        );
        warnings.extend(rules.iter().filter_map(Rule::warning).filter(|warning| !earlier.contains(warning)));
        for warning in warnings.iter().filter(|_| self.id.is_orchestrator()) {
            self.session
                .preview(None, EventKind::Warning { text: services.secrets.hide(warning).into_owned() });
        }
    }

    fn await_sources(&mut self, tasks: &mut Tasks<Message>) {
        let (session, role) = (self.session.clone(), self.role);
        let what =
            if session.services.servers.are_awaited(role) { "the MCP servers" } else { "instruction_files" };
        self.show(format!("waiting for {what}"));
        let wait = async move {
            let (late, ()) = tokio::join!(
                session.services.servers.await_start(role),
                session.services.library.rules.fetch()
            );
            for server in late {
                let text = format!(
                    "the MCP server \"{server}\" is not ready after {} s; its tools are added when it is",
                    TIMEOUT.as_secs()
                );
                session.preview(None, EventKind::Warning { text });
            }
            Vec::new()
        };
        self.run_task(wait, tasks);
    }
}
