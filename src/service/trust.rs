//! Trusts a workspace's `config.json`, hooks and MCP servers, and confirms a workspace that has a home folder in it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Error, Result, Service};
use crate::config::{DeclaredHook, Home, HookState, McpServer, Setup, Trust, Warnings};
use crate::messages::{Digest, SandboxMode, ServerState, TurnConfig};
use crate::sandbox::write_privately;
use crate::skills::{Scope, Skill, SkillPaths};

/// What in a workspace waits for the user's trust.
pub struct TrustOffer {
    /// The settings that are ignored, each with what it would do.
    pub ignored: Vec<String>,
    /// The hooks and the MCP servers that would run, each with its command.
    pub programs: Vec<String>,
    /// The home folder that the workspace holds, in words.
    pub home: Option<&'static str>,
    /// What [`Service::store_trust`] takes. It is for the file as it was read, so no later version is trusted unseen.
    pub trust: Trust,
}

/// What trusting a workspace has done.
pub struct TrustReport {
    pub workspace: PathBuf,
    /// The settings that are now in force. It is `None` if the workspace has no `config.json`.
    pub in_force: Option<Vec<String>>,
    /// The project's hooks, MCP servers and inline commands, which may now run.
    pub programs: Vec<String>,
    pub home: Option<&'static str>,
}

impl Service {
    pub fn trust_offer(&self, workspace: &Path) -> Option<TrustOffer> {
        let earlier = Trust::of(&self.home, workspace);
        let mut trust = earlier.clone();
        let has_config = trust.include_config().unwrap_or(false);
        let mut warnings = Warnings::default();
        let config = self.config_quietly(workspace, &mut warnings);
        let ignored: Vec<String> = Trust::ignored_settings_with_reasons(&warnings)
            .filter(|_| has_config)
            .map(str::to_owned)
            .collect();
        let home = config.ok().and_then(|config| self.unconfirmed_home(&config.turn_config, workspace));
        if ignored.is_empty() {
            trust = earlier;
        }
        trust.despite_home |= home.is_some();
        let before = self
            .with_notices(|_| {})
            .library(workspace)
            .map(|library| library.config.setup.trust.programs.clone())
            .unwrap_or_default();
        let mut programs = self.include_programs(&mut trust);
        programs.retain(|(key, _)| !before.contains(key));
        let programs: Vec<String> = programs.into_iter().map(|(_, text)| text).collect();
        (!ignored.is_empty() || !programs.is_empty() || home.is_some()).then_some(TrustOffer {
            ignored,
            programs,
            home,
            trust,
        })
    }

    /// Trusts all that is in the workspace now.
    pub fn trust(&self, workspace: &Path) -> Result<TrustReport> {
        self.require_user("trust")?;
        let mut trust = Trust::of(&self.home, workspace);
        let workspace = trust.workspace.clone();
        let mut warnings = Warnings::default();
        // A file may be unusable for the very reason that it is not trusted yet.
        let _ = self.config_quietly(&workspace, &mut warnings);
        let unreadable = |error| {
            Error::Failed(format!("{} cannot be read: {error}", workspace.join("config.json").display()))
        };
        let has_config = trust.include_config().map_err(unreadable)?;
        let home = self.home_within(&workspace);
        trust.despite_home = home.is_some();
        let mut programs: Vec<String> =
            self.include_programs(&mut trust).into_iter().map(|(_, text)| text).collect();
        match has_config || home.is_some() || !programs.is_empty() {
            true => self.store_trust(&trust)?,
            false => self.revoke_trust(&workspace)?,
        }
        programs.extend(self.verify_commands(&workspace)?);
        // Loading the settings again warns of whatever is still left out, such as a broken file.
        let _ = self.mcp_config(&workspace);
        let in_force = has_config.then(|| Trust::ignored_settings(&warnings).map(str::to_owned).collect());
        Ok(TrustReport { workspace, in_force, programs, home })
    }

    /// Makes the record cover the project's hooks and MCP servers as they are now. Returns the key of each, with a
    /// description.
    fn include_programs(&self, trust: &mut Trust) -> Vec<(Digest, String)> {
        let service = self.with_notices(|_| {});
        let (Ok(config), Ok(library)) =
            (service.all_servers(&trust.workspace), service.library(&trust.workspace))
        else {
            return Vec::new();
        };
        let hooks: Vec<DeclaredHook> =
            config.hooks.into_iter().filter(|hook| hook.state != HookState::Lapsed).collect();
        let guards = hooks.iter().filter(|hook| {
            hook.is_guard() && hook.trust_key().is_some() && hook.state != HookState::Disabled
        });
        trust.guards = guards.filter_map(|hook| hook.hook.clone()).collect();
        let mut of_agents = Vec::new();
        trust.agent_guards.clear();
        for agent in library.agents().agents {
            for hook in agent.hooks.into_iter().filter(|hook| hook.state != HookState::Lapsed) {
                let guard = hook.hook.clone().filter(|_| hook.is_guard() && hook.trust_key().is_some());
                trust.agent_guards.extend(guard.map(|guard| (agent.definition.name.clone(), guard)));
                of_agents.push(hook);
            }
        }
        let hooks =
            hooks.into_iter().chain(of_agents).filter_map(|hook| Some((hook.trust_key()?, hook.describe())));
        let is_valid = |server: &McpServer| !matches!(server.connection, Err((ServerState::Invalid, _)));
        let servers = config.servers.into_iter().filter(is_valid).filter_map(|server| {
            Some((server.trust_key?, format!("the MCP server {}: {}", server.name, server.written)))
        });
        let programs: Vec<_> =
            hooks.chain(servers).map(|(key, text)| (key, config.secrets.hide(&text).into_owned())).collect();
        trust.programs = programs.iter().map(|(key, _)| key.clone()).collect();
        programs
    }

    /// Verifies the project's command files that have inline commands, and returns a description of each of those.
    fn verify_commands(&self, workspace: &Path) -> Result<Vec<String>> {
        let mut described = Vec::new();
        let Some((skill_paths, commands)) = self.project_commands(workspace) else { return Ok(described) };
        for command in commands {
            let Some(contents) =
                skill_paths.open(&command).ok().filter(|contents| !contents.commands().is_empty())
            else {
                continue;
            };
            skill_paths.verify(&command, &contents, "user").map_err(Error::Failed)?;
            described.extend(
                contents
                    .commands()
                    .iter()
                    .map(|line| format!("in the sandbox, for /{}: {line}", command.command())),
            );
        }
        Ok(described)
    }

    fn project_commands(&self, workspace: &Path) -> Option<(SkillPaths, Vec<Skill>)> {
        let skill_paths = self.with_notices(|_| {}).library(workspace).ok()?.skill_paths();
        let mut commands = skill_paths.discover().skills;
        commands.retain(|skill| skill.command_of.is_some() && skill.scope == Scope::Project);
        Some((skill_paths, commands))
    }

    /// Lets agents work in a workspace although it holds a home folder.
    pub fn confirm_workspace(&self, workspace: &Path) -> Result<()> {
        self.store_trust(&Trust { despite_home: true, ..Trust::of(&self.home, workspace) })
    }

    pub fn store_trust(&self, trust: &Trust) -> Result<()> {
        self.require_user("trust")?;
        let file = trust.file(&self.home);
        let text = serde_json::to_vec_pretty(trust).map_err(io::Error::from)?;
        let written = Home::create_private(self.home.path()).and_then(|()| write_privately(&file, &text));
        written.map_err(|error| Error::Failed(format!("{} cannot be written: {error}", file.display())))
    }

    pub fn revoke_trust(&self, workspace: &Path) -> Result<()> {
        self.require_user("trust")?;
        if let Some((skill_paths, commands)) = self.project_commands(workspace) {
            commands.iter().for_each(|command| skill_paths.revoke(command));
        }
        match fs::remove_file(Trust::of(&self.home, workspace).file(&self.home)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// Refuses a workspace that holds a home folder, unless the user has confirmed it.
    pub fn require_confirmed(&self, config: &TurnConfig, workspace: &Path) -> Result<()> {
        match self.unconfirmed_home(config, workspace) {
            Some(home) => Err(Error::UnconfirmedWorkspace { workspace: workspace.to_owned(), home }),
            None => Ok(()),
        }
    }

    /// Landlock cannot close a part of a folder that is open, so such a workspace would leave nothing protected.
    fn unconfirmed_home(&self, config: &TurnConfig, workspace: &Path) -> Option<&'static str> {
        let is_open = config.sandbox.mode != SandboxMode::Off
            && config.roots.write.iter().any(|root| root == workspace);
        self.home_within(workspace).filter(|_| is_open && !Trust::of(&self.home, workspace).despite_home)
    }

    fn home_within(&self, workspace: &Path) -> Option<&'static str> {
        let lies_inside = |home: &Path| home.canonicalize().as_deref().unwrap_or(home).starts_with(workspace);
        if self.env.user_home().is_some_and(|home| lies_inside(&home)) {
            Some("your home folder with its credentials")
        } else if lies_inside(self.home.path()) {
            Some("hakase's home with its keys")
        } else {
            let holds_setup = Setup::user_files(&self.env).iter().any(|file| lies_inside(file));
            holds_setup.then_some("your own settings of another agent, with their hooks")
        }
    }
}
