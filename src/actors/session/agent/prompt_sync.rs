//! Keeps what an agent is given current: its pinned prompt and tools, its rules, and its list of skills.

use std::sync::Arc;
use std::time::Duration;

use super::{Agent, AgentMessage};
use crate::actors::supervision::Tasks;
use crate::agent::{Guidance, Situation, build_prefix, keep_guidance, list_agents, list_skills};
use crate::journal;
use crate::mcp::STARTUP_WAIT;
use crate::messages::text::count;
use crate::messages::{Entry, EventKind, MessageKind, PromptPrefix, Timestamp, TurnConfig};
use crate::rules::Rule;
use crate::skills::Scope;
use crate::tools::{self, mcp};

const MAX_WARNINGS: usize = 3;

/// The inputs against which an agent's prompt was last checked. It need not be checked again until they change.
pub(super) struct PromptInputs {
    tools_revision: u64,
    loaded_tools: Vec<String>,
    rules: Arc<[Rule]>,
    day: String,
}

impl Agent {
    /// Stores any changes to the prompt, and returns whether the model can be called now. If it cannot, the agent is
    /// woken when it can.
    pub(super) fn refresh_prompt(&mut self, tasks: &mut Tasks<AgentMessage>) -> journal::Result<bool> {
        let services = &self.services();
        let agent = &self.definition;
        services.servers.start_those_of(agent);
        if services.servers.should_wait_for_start(agent) || !services.library.rules.is_fetched() {
            self.await_sources(tasks);
            return Ok(false);
        }
        let day = Timestamp::now().day();
        let tools_revision = services.servers.tools_revision(agent);
        let loaded_tools = self.transcript.loaded_tools();
        let rules = services.library.rules.current();
        let is_same = |last: &PromptInputs| {
            last.tools_revision == tools_revision
                && last.loaded_tools == loaded_tools
                && Arc::ptr_eq(&last.rules, &rules)
                && last.day == day
        };
        if self.prompt_inputs.as_ref().is_some_and(is_same) && self.transcript.guidance_versions().is_some() {
            return Ok(true);
        }
        self.warn_of_problems(&rules);
        let entries = self.prompt_changes(&rules);
        self.prompt_inputs =
            Some(PromptInputs { tools_revision, loaded_tools: loaded_tools.to_vec(), rules, day });
        if entries.is_empty() {
            return Ok(true);
        }
        self.record(entries).map(|()| false)
    }

    /// Returns the entries that bring the agent's prompt, tools and guidance up to date. Changed guidance is appended
    /// as a notice, since a new system prompt would invalidate the provider's cache.
    fn prompt_changes(&self, rules: &[Rule]) -> Vec<Entry> {
        let session = &self.session;
        let agent = &self.definition;
        let pinned = self.transcript.prefix();
        let known_versions = self.transcript.guidance_versions();
        let model = self.models.current();
        let window = model.config().context_tokens;
        let base_prefix =
            || build_prefix(agent, &session.turn_config, model.name(), window, &self.services());
        let mut prefix = match pinned.filter(|_| known_versions.is_some()) {
            Some(pinned) if self.transcript.may_change_prefix() => keep_guidance(base_prefix(), pinned),
            Some(pinned) => PromptPrefix::clone(pinned),
            None => base_prefix(),
        };
        let guidance = self.guidance(rules, &prefix, window);
        if known_versions.is_none() {
            prefix = guidance.add_to(prefix);
        }
        prefix.tools.retain(|tool| !mcp::is_from_mcp(&tool.name));
        let earlier = pinned.map(|pinned| pinned.tools.as_slice()).unwrap_or_default();
        prefix.tools.extend(mcp::offered_specs(
            &session.services.servers,
            agent,
            self.window(),
            self.transcript.loaded_tools(),
            earlier,
        ));
        let is_current = known_versions.is_some() && pinned.is_some_and(|pinned| **pinned == prefix);
        let update = known_versions.and_then(|known| guidance.update_since(known));
        let is_new = known_versions.is_none() || update.is_some();

        let mut entries = Vec::new();
        if !is_current {
            entries.push(Entry::Pinned(prefix));
        }
        if let Some((text, versions)) = update {
            entries.push(Entry::Briefed(versions));
            entries.push(Entry::message(MessageKind::Notice, text));
        }
        if is_new && self.id.is_orchestrator() {
            for source in &guidance.truncated {
                entries.push(Entry::Warned(format!(
                    "{source} is too long for the model to be given all of it; it is told where to read the rest"
)));
            }
        }
        entries
    }

    /// Returns the rules, the list of skills and the situation that this agent is given, with secrets hidden.
    fn guidance(&self, rules: &[Rule], prefix: &PromptPrefix, window: Option<u64>) -> Guidance {
        let services = &self.services();
        let capabilities = services.capabilities();
        let library = &services.library;
        let topic = &self.session.info.title;
        let offered = library
            .catalog
            .skills
            .iter()
            .filter(|skill| skill.is_automatic && !skill.requirements.lacks_tools(&capabilities));
        let labelled = offered
            .map(|skill| (skill, skill.scope == Scope::Project && !library.skill_paths.is_verified(skill)));
        let skills = if tools::loads_skills(prefix) {
            list_skills(&labelled.collect::<Vec<_>>(), window, topic)
        } else {
            String::new()
        };
        let rules = if library.rules.applies_to(&self.definition) { rules } else { &[] };
        let time_limit = self.session.turn_config.limits.timeout_ms.map(Duration::from_millis);
        let overview = Some(&services.overview)
            .filter(|_| prefix.has_tool("read_file") || prefix.has_tool("system_exec"));
        let situation =
            Situation::new(Timestamp::now(), time_limit, overview, TurnConfig::is_tight(self.window()));
        let guidance = Guidance::new(rules, library.rules.max_chars(), &skills, situation, self.window());
        let agents = if prefix.has_tool("delegate_task") {
            list_agents(&library.agents, window, topic)
        } else {
            String::new()
        };
        let guidance = guidance.with_agents(agents);
        // A sub-agent is told what it needs by the orchestrator, and may be reading pages that would ask for the rest.
        let guidance =
            if self.id.is_orchestrator() { guidance.with_memory(&library.recollection) } else { guidance };
        guidance.edit(|text| services.secrets.hide_in(text))
    }

    /// Warns the user of problems in skills, agents and rule files. It does so once for each run, and again for a rule
    /// file that goes wrong during the run.
    fn warn_of_problems(&self, rules: &[Rule]) {
        let services = &self.services();
        let last = self.prompt_inputs.as_ref();
        let earlier: Vec<String> =
            last.iter().flat_map(|last| last.rules.iter()).filter_map(Rule::warning).collect();
        let mut warnings = Vec::new();
        if last.is_none() {
            warnings.extend(first_few(
                services.library.catalog.warnings(),
                "hakase skill list",
                "more skill",
            ));
            warnings.extend(first_few(
                services.library.agents.warnings(),
                "hakase agents list",
                "more agent",
            ));
        }
        warnings.extend(rules.iter().filter_map(Rule::warning).filter(|warning| !earlier.contains(warning)));
        warnings.extend(services.library.recollection.warnings.iter().filter(|_| last.is_none()).cloned());
        for warning in warnings.iter().filter(|_| self.id.is_orchestrator()) {
            self.session
                .preview(None, EventKind::Warning { text: services.secrets.hide(warning).into_owned() });
        }
    }

    /// Starts a task that waits for the MCP servers to start, and for the rule files to be fetched.
    fn await_sources(&mut self, tasks: &mut Tasks<AgentMessage>) {
        let session = self.session.clone();
        let agent = self.definition.clone();
        let what = if session.services.servers.should_wait_for_start(&agent) {
            "the MCP servers"
        } else {
            "instruction_files"
        };
        self.show_status(format!("waiting for {what}"));
        let wait = async move {
            let (late, ()) = tokio::join!(
                session.services.servers.await_start(&agent),
                session.services.library.rules.fetch()
            );
            for server in late {
                let text = format!(
                    "the MCP server \"{server}\" is not ready after {} s; its tools are added when it is",
                    STARTUP_WAIT.as_secs()
                );
                session.preview(None, EventKind::Warning { text });
            }
            Vec::new()
        };
        self.run_task(wait, tasks);
    }
}

/// Returns the first of these warnings, and one that says which command shows the others.
fn first_few(mut all: impl Iterator<Item = String>, command: &str, noun: &str) -> Vec<String> {
    let mut warnings: Vec<String> = all.by_ref().take(MAX_WARNINGS).collect();
    let more = all.count();
    if more > 0 {
        warnings.push(format!("`{command}` names {} like that", count(more, noun)));
    }
    warnings
}
