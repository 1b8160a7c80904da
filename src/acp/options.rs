//! What the user can choose in an editor: a mode, a model and slash commands.

use std::path::PathBuf;

use agent_client_protocol::v1::schema::{self as acp, SessionConfigOptionCategory};

use super::editor::{Result, invalid};
use crate::config::Config;
use crate::messages::text::{clip, one_line};
use crate::service::{InteractiveSession, ModelChoice, Planning, Service, SessionServers, off_thread};

pub const MODE: &str = "mode";
pub const MODEL: &str = "model";
pub const APPROVE_PLAN: &str = "approve-plan";
pub const COMPACT: &str = "compact";
pub const SUMMARY: &str = "summary";

const MAX_DESCRIPTION_CHARS: usize = 200;
const DEFAULT: &str = "default";
const ASK: &str = "ask";
const PLAN: &str = "plan";
/// The id, the name and the description of each mode that is not an agent.
const OWN_MODES: [(&str, &str, &str); 3] = [
    (DEFAULT, "Default", "Works in the sandbox, and asks only for what reaches beyond it"),
    (ASK, "Ask before edits", "Asks before each call that may change a file"),
    (PLAN, "Plan", "Changes nothing, and proposes a plan"),
];
/// The name, the description and the hint for the arguments of each command that is not a skill.
const OWN_COMMANDS: [(&str, &str, &str); 3] = [
    (APPROVE_PLAN, "Carry out the proposed plan", "an edited plan, if you want one"),
    (COMPACT, "Summarise the conversation, to make room", "what to keep in view"),
    (SUMMARY, "Show what this session has really done", ""),
];

/// The modes and the models of one session.
pub struct Options {
    /// The names and descriptions of the agents that the user's files define.
    agents: Vec<(String, String)>,
    pub models: Vec<ModelChoice>,
    /// The model that the user has chosen, or else that of the settings.
    model: String,
}

impl Options {
    pub fn new(service: &Service, config: &Config) -> Self {
        let agents = service.library_with(config.library.clone()).agents().agents.into_iter();
        let agents = agents.filter(|agent| agent.path.is_some()).map(|agent| {
            (
                agent.definition.name.to_string(),
                one_line(&agent.definition.description, MAX_DESCRIPTION_CHARS),
            )
        });
        let model = config.models.orchestrator().name.clone();
        Self { agents: agents.collect(), models: ModelChoice::in_settings(config), model }
    }

    pub fn modes(&self, session: &InteractiveSession) -> Result<acp::SessionModeState> {
        let own =
            OWN_MODES.map(|(id, name, description)| acp::SessionMode::new(id, name).description(description));
        let agents = self.agents.iter().map(|(name, description)| {
            acp::SessionMode::new(mode_of_agent(name), name).description(description.clone())
        });
        let agent = session.agent()?.filter(|name| self.agents.iter().any(|(known, _)| known == name));
        let current = match agent {
            _ if session.planning == Planning::Propose => PLAN.to_owned(),
            _ if session.asks_before_edits()? => ASK.to_owned(),
            Some(name) => mode_of_agent(&name),
            None => DEFAULT.to_owned(),
        };
        Ok(acp::SessionModeState::new(current, own.into_iter().chain(agents).collect()))
    }

    /// Returns the mode and the model as options. Newer editors show these, and older ones the modes alone.
    pub fn config_options(&self, session: &InteractiveSession) -> Result<Vec<acp::SessionConfigOption>> {
        let modes = self.modes(session)?;
        let of_mode = |mode: acp::SessionMode| {
            acp::SessionConfigSelectOption::new(mode.id.to_string(), mode.name).description(mode.description)
        };
        let of_model = |ModelChoice { name, detail }| {
            acp::SessionConfigSelectOption::new(name.clone(), name)
                .description(Some(detail).filter(|detail| !detail.is_empty()))
        };
        let mode_options = Vec::from_iter(modes.available_modes.into_iter().map(of_mode));
        let models = Vec::from_iter(
            ModelChoice::with_current(self.models.clone(), &self.model).into_iter().map(of_model),
        );
        Ok(vec![
            acp::SessionConfigOption::select(MODE, "Mode", modes.current_mode_id.to_string(), mode_options)
                .category(SessionConfigOptionCategory::Mode),
            acp::SessionConfigOption::select(MODEL, "Model", self.model.clone(), models)
                .category(SessionConfigOptionCategory::Model),
        ])
    }

    /// Chooses a mode. Asking before edits holds from the next call on, and an agent from the next turn on.
    pub fn set_mode(&self, session: &mut InteractiveSession, mode: &str) -> Result<()> {
        let agent = self.agents.iter().map(|(name, _)| name).find(|name| mode_of_agent(name) == mode);
        if agent.is_none() && OWN_MODES.iter().all(|(id, ..)| *id != mode) {
            return Err(invalid(format!("there is no mode \"{}\"", clip(mode, 80))));
        }
        // A turn keeps the sandbox with which it began, and the user must not be told that it changes nothing.
        if mode == PLAN
            && session.planning != Planning::Propose
            && (session.is_busy() || session.is_held_elsewhere())
        {
            return Err(invalid("planning cannot start in the middle of a turn; stop that first"));
        }
        session.use_agent(agent.cloned().unwrap_or_else(|| "orchestrator".to_owned()))?;
        session.planning = if mode == PLAN { Planning::Propose } else { Planning::None };
        if session.asks_before_edits()? != (mode == ASK) {
            session.set_asks_before_edits(mode == ASK)?;
        }
        Ok(())
    }

    pub fn set_model(&mut self, session: &mut InteractiveSession, name: String) -> Result<()> {
        session.use_model(name.clone())?;
        self.models = ModelChoice::with_current(std::mem::take(&mut self.models), &self.model);
        self.model = name;
        Ok(())
    }
}

/// Returns the id of an agent's mode, which is its name unless one of hakase's own modes has that.
fn mode_of_agent(name: &str) -> String {
    if OWN_MODES.iter().any(|(id, ..)| *id == name) { format!("agent:{name}") } else { name.to_owned() }
}

/// Returns hakase's own commands and the workspace's skills.
pub async fn commands(service: Service, workspace: PathBuf) -> Vec<acp::AvailableCommand> {
    let catalog = off_thread(move || Ok(service.library(&workspace)?.skill_paths().discover())).await;
    let skills = catalog.unwrap_or_default().skills.into_iter().filter(|skill| skill.is_in_menu);
    let skills =
        skills.filter(|skill| OWN_COMMANDS.iter().all(|(name, ..)| *name != skill.command())).map(|skill| {
            let hint = if skill.argument_hint.is_empty() { "what to do" } else { &skill.argument_hint };
            command(&skill.command(), &skill.description, hint)
        });
    OWN_COMMANDS
        .into_iter()
        .map(|(name, description, hint)| command(name, description, hint))
        .chain(skills)
        .collect()
}

/// Returns the prompts of the session's MCP servers as commands.
pub async fn commands_of_servers(servers: SessionServers) -> Vec<acp::AvailableCommand> {
    let prompts = servers.prompts().await.into_iter();
    prompts.map(|(name, prompt)| command(&name, &prompt.description, &prompt.argument_hint())).collect()
}

fn command(name: &str, description: &str, hint: &str) -> acp::AvailableCommand {
    let input = acp::AvailableCommandInput::Unstructured(acp::UnstructuredCommandInput::new(hint));
    acp::AvailableCommand::new(name, one_line(description, MAX_DESCRIPTION_CHARS))
        .input((!hint.is_empty()).then_some(input))
}
