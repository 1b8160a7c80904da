//! Chooses the agent that a turn has as its orchestrator.

use super::{Error, Result, Service};
use crate::config::Config;
use crate::journal::Prompt;
use crate::messages::{AgentDefinition, Attachment, Invocation, Role, SessionId};
use crate::tools::prepare_definition;

impl Service {
    /// Returns the definition of the agent with this name, or `None` for `orchestrator`, which is the usual one.
    pub fn find_definition(&self, config: &Config, name: &str) -> Result<Option<AgentDefinition>> {
        if name.trim().is_empty() || Role::orchestrator().is(name) {
            return Ok(None);
        }
        let library = self.library_with(config.library.clone());
        let catalog = library.agents();
        let agent = catalog.find(name).map_err(|problem| {
            Error::Invalid(format!("{problem}\n`hakase agents list` shows the agents."))
        })?;
        let skills = if agent.definition.skills.is_empty() {
            Default::default()
        } else {
            library.skill_paths().discover()
        };
        let (definition, warnings) = prepare_definition(agent, &skills, &config.secrets);
        for warning in &warnings {
            self.warn(warning);
        }
        Ok(Some(definition))
    }

    /// Makes the named agent the orchestrator of the turn that these settings are for. With no name, the session keeps
    /// the agent of its last turn, as its file has it now or else as it was stored.
    ///
    /// Returns the skills that must be loaded, since the agent is new to the session.
    pub(super) fn choose_agent(
        &self,
        config: &mut Config,
        session: &SessionId,
        name: Option<&str>,
    ) -> Result<AgentSkills> {
        let earlier = self.journal()?.last_turn(session)?.1.and_then(|turn| turn.agent).map(|agent| *agent);
        let chosen = match (name, &earlier) {
            (Some(name), _) => self.find_definition(config, name)?,
            (None, Some(agent)) => {
                self.find_definition(config, agent.name.as_str()).unwrap_or_else(|_| earlier.clone())
            }
            (None, None) => None,
        };
        let Some(agent) = chosen else { return Ok(AgentSkills(Vec::new())) };
        let is_new = earlier.is_none_or(|earlier| earlier.name != agent.name);
        let skills = if is_new { agent.skills.clone() } else { Vec::new() };
        config.use_model_of(&agent);
        config.turn_config.limits.max_steps =
            agent.max_steps.into_iter().chain(config.turn_config.limits.max_steps).min();
        config.turn_config.agent = Some(Box::new(agent));
        Ok(AgentSkills(skills))
    }
}

/// The names of the skills that an agent's file wants loaded.
pub(super) struct AgentSkills(Vec<String>);

impl AgentSkills {
    pub fn add_to(&self, mut prompt: Prompt) -> Prompt {
        prompt
            .attachments
            .splice(..0, self.0.iter().map(|name| Attachment::Skill(Invocation::new(name, ""))));
        prompt
    }
}
