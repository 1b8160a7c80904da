//! Starts a turn, or resumes one: takes the session's lock, loads the settings, checks them, chooses the sandbox, and
//! stores the prompt or the resume. An interactive session and the scheduler hold the lock already, and join in at
//! `store_prompt` and `prepare_resume`.

use std::path::{Path, PathBuf};

use super::settings::real_folder;
use super::{
    Error, HeadlessUi, Planning, Result, Service, SessionInfo, UserInput, off_thread, output_schema, plans,
};
use crate::actors::{self, RunSpec};
use crate::config::Config;
use crate::journal::{Guard, Journal, Ownership, Prompt};
use crate::messages::{AgentId, Entry, Limits, Outcome, Seq, SessionId, Status, TurnConfig};
use crate::sandbox::{JobFolder, KeeperPool, NamespaceProbe, SandboxBackend};
use crate::tools::CatalogSearch;

#[derive(Clone, Debug)]
pub struct StartTurn {
    /// The session to continue, or to create under this name.
    pub session: SessionId,
    /// The folder that a new session works in. One that exists keeps its own.
    pub workspace: PathBuf,
    pub input: UserInput,
    /// These replace the limits in the settings.
    pub limits: Limits,
    /// The agent that is to be the orchestrator. With `None`, a session keeps the one that it has.
    pub agent: Option<String>,
    pub planning: Planning,
    /// Whether a new session gets a branch and a checkout of its own.
    pub uses_worktree: bool,
}

/// A turn whose prompt or resume is stored, and whose session this process holds.
pub struct Turn {
    service: Service,
    pub(super) ownership: Ownership,
    pub(super) spec: RunSpec,
    /// The last entry from before this run, which a front end need not show.
    shown: Seq,
}

pub enum Resumed {
    Ready(Box<Turn>),
    /// Nothing is to be run: the work is complete, or the session is paused again at once.
    Ended(Outcome),
}

/// Who will run a turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    Here,
    Daemon,
}

impl Turn {
    pub fn config(&self) -> &Config {
        &self.spec.config
    }

    /// Runs the turn to its end, and then lets go of the session.
    pub async fn run(self, ui: HeadlessUi) -> Result<Outcome> {
        let Self { service, ownership, spec, shown } = self;
        Ok(actors::run_headless(&service.runtime, &service.journal()?, ownership, spec, shown, ui).await?)
    }
}

impl Service {
    /// Stores a prompt. Nothing runs until [`Turn::run`] is called.
    pub async fn start_turn(&self, request: StartTurn) -> Result<Turn> {
        self.start_turn_at(request, Placement::Here).await
    }

    /// Carries an unfinished session on. `limits` replace those of its turn.
    pub async fn resume(&self, id: &SessionId, limits: Limits) -> Result<Resumed> {
        let ownership = self.own(id).await?;
        if let Some(outcome) = self.completed_outcome(id).await? {
            return Ok(Resumed::Ended(outcome));
        }
        let spec = self.prepare_resume(id, |_| limits).await?;
        let shown = self.journal()?.last_seq(id)?;
        Ok(match self.store_resume(id)? {
            Some(pause) => Resumed::Ended(pause),
            None => Resumed::Ready(Box::new(Turn { service: self.clone(), ownership, spec, shown })),
        })
    }

    pub(super) async fn start_turn_at(&self, request: StartTurn, placement: Placement) -> Result<Turn> {
        let StartTurn { session: id, workspace, input, limits, agent, mut planning, uses_worktree } = request;
        if input.text.trim().is_empty() && input.skills.is_empty() && planning != Planning::Approve {
            return Err(Error::Invalid("the prompt is empty".to_owned()));
        }
        let probe = NamespaceProbe::start();
        let journal = self.journal()?;
        let ownership = self.own(&id).await?;
        let earlier = journal.find_session(&id)?;
        let needs_worktree = uses_worktree && earlier.is_none();
        let mut workspace = match earlier {
            Some(earlier) => {
                if uses_worktree {
                    self.require_worktree(&earlier)?;
                }
                self.check_workspace(&earlier).await?;
                if real_folder(&workspace).ok().as_ref() != Some(&earlier.workspace) {
                    self.note(&format!("session {id} works in {}", earlier.workspace.display()));
                }
                earlier.workspace
            }
            None => real_folder(&workspace)?,
        };
        let mut config = self.config_for_turn(&workspace)?;
        // The caller tries again after this refusal, and an attached pipe can be read only once.
        self.require_confirmed(&config.turn_config, &workspace)?;
        let agent_skills = self.choose_agent(&mut config, &id, agent.as_deref())?;
        config.turn_config.limits = hide_secrets_in(limits, &config)?.or(config.turn_config.limits);
        if placement == Placement::Daemon {
            config.turn_config.limits = unattended_budget(&config, &config.turn_config.limits, 0)
                .or(config.turn_config.limits.clone());
        }
        if config.turn_config.limits.verify.is_none() && has_unmet(&journal, &id, |limits| limits.verify)? {
            self.note(
                "the last prompt's --verify does not apply to this one; `send` and `resume` would keep it",
            );
        }
        let mut prompt = agent_skills.add_to(self.read_prompt(&workspace, &config, &input)?);
        if planning == Planning::None && self.has_unfinished_plan(&id)? {
            self.note("the last turn has not finished its plan, so this one only plans too");
            planning = Planning::Propose;
        }
        if config.turn_config.limits.output_schema.is_none()
            && has_unmet(&journal, &id, |limits| limits.output_schema)?
        {
            self.note("the last prompt's --output-schema does not apply to this one; `send` and `resume` would keep it");
        }
        self.apply_planning(planning, &id, &mut config, &mut prompt)?;
        output_schema::announce(&config, &mut prompt)?;
        if needs_worktree {
            workspace = self.move_into_worktree(&id, &workspace, &mut config).await?;
        }
        let shown = journal.last_seq(&id)?;
        let spec = self.store_prompt(&id, &workspace, config, prompt, probe).await?;
        Ok(Turn { service: self.clone(), ownership, spec, shown })
    }

    /// Makes sure that a session's workspace is there.
    pub(super) async fn check_workspace(
        &self,
        SessionInfo { id, workspace, .. }: &SessionInfo,
    ) -> Result<()> {
        self.restore_checkout(workspace).await?;
        if workspace.is_dir() {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "the session's workspace {} is gone. Put it back or, if it was renamed, run `hakase sessions move {id} .` in the new \
             folder",
            workspace.display()
        )))
    }

    /// Takes the session's lock. A wait for it, which a listing can cause, holds up no other session.
    pub(super) async fn own(&self, id: &SessionId) -> Result<Ownership> {
        let journal = self.journal()?;
        if let Some(ownership) = journal.try_own(id)? {
            return Ok(ownership);
        }
        let id = id.clone();
        off_thread(move || Ok(journal.own(&id)?)).await
    }

    pub(super) fn read_prompt(&self, workspace: &Path, config: &Config, input: &UserInput) -> Result<Prompt> {
        let mut prompt = self.read_input(workspace, input, &config.secrets)?;
        self.add_skills(config, input, &mut prompt)?;
        Ok(prompt)
    }

    /// Makes the checks that need the final settings, and then opens a turn with this prompt.
    pub(super) async fn store_prompt(
        &self,
        id: &SessionId,
        workspace: &Path,
        mut config: Config,
        prompt: Prompt,
        probe: NamespaceProbe,
    ) -> Result<RunSpec> {
        config.secrets.hide_in(&mut config.turn_config.instruction);
        config.check_prices()?;
        check_images_can_be_seen(&config, &prompt)?;
        let search = CatalogSearch::start(&config, &self.env, &self.home);
        let backend = self.choose_sandbox(&config, workspace, probe).await?;
        let journal = self.journal()?;
        journal.open_turn(id, workspace, &config.turn_config, prompt)?;
        Ok(RunSpec {
            env: self.env.clone(),
            config,
            backend,
            search,
            info: journal.session(id)?,
            is_resume: false,
        })
    }

    /// Returns the outcome of a session that has nothing left to do.
    pub(super) async fn completed_outcome(&self, id: &SessionId) -> Result<Option<Outcome>> {
        let journal = self.journal()?;
        journal.session(id)?;
        let outcome @ Outcome::Completed { .. } = journal.outcome(id)? else { return Ok(None) };
        // A crash may have come between the answer and the end of the jobs.
        JobFolder::stop_unkept(&self.home, id).await;
        Ok(Some(outcome))
    }

    /// Settles the settings with which a session goes on. `new_limits` gives the limits that replace those of its turn.
    pub(super) async fn prepare_resume(
        &self,
        id: &SessionId,
        new_limits: impl FnOnce(&Config) -> Limits,
    ) -> Result<RunSpec> {
        let journal = self.journal()?;
        let info = journal.session(id)?;
        self.check_workspace(&info).await?;
        let mut config = self.config_for_turn(&info.workspace)?;
        let limits = hide_secrets_in(new_limits(&config), &config)?;
        if let (_, Some(stored)) = journal.last_turn(id)? {
            if let Some(agent) = &stored.agent {
                config.use_model_of(agent);
            }
            config.turn_config = tightened(stored, config.turn_config);
        }
        let earlier = limits_of_turn(&journal, id)?.unwrap_or(config.turn_config.limits);
        config.turn_config.limits = limits.or(earlier.clone());
        config.check_prices()?;
        let search = CatalogSearch::start(&config, &self.env, &self.home);
        let backend = self.choose_sandbox(&config, &info.workspace, NamespaceProbe::default()).await?;

        let orchestrator = AgentId::orchestrator();
        if config.turn_config.limits != earlier {
            journal.append(
                id,
                Guard::None,
                &[(orchestrator.clone(), Entry::Limited(config.turn_config.limits.clone()))],
            )?;
        }
        let model = &config.models.orchestrator().name;
        let last_reply = journal.latest(id, Some(&orchestrator), &["replied"])?.map(|record| record.entry);
        if let Some(Entry::Replied { reply, .. }) = last_reply
            && reply.model != *model
        {
            self.note(&format!(
                "the last reply came from {}, and this goes on with {model}; --model chooses",
                reply.model
            ));
        }
        Ok(RunSpec { env: self.env.clone(), config, backend, search, info, is_resume: true })
    }

    /// Stores that the session is resumed. Returns a pause instead if its resumes keep dying, or if that write fails.
    pub(super) fn store_resume(&self, id: &SessionId) -> Result<Option<Outcome>> {
        Ok(actors::begin_resume(&self.journal()?, id).unwrap_or_else(|error| Some(error.pause())))
    }

    /// Returns what will confine the commands. This comes last, when the settings are final.
    pub(super) async fn choose_sandbox(
        &self,
        config: &Config,
        workspace: &Path,
        probe: NamespaceProbe,
    ) -> Result<SandboxBackend> {
        self.require_confirmed(&config.turn_config, workspace)?;
        let keeper_pool = KeeperPool::new(&self.env, &config.secrets);
        let chosen =
            SandboxBackend::choose(&config.turn_config, workspace, &self.env, &keeper_pool, probe).await;
        let (backend, warning) = chosen.map_err(Error::Invalid)?;
        if config.turn_config.is_plan {
            plans::require_enforced(&backend)?;
        }
        if let Some(warning) = warning {
            self.warn(&warning);
        }
        Ok(backend)
    }
}

/// Returns the limit on tokens for an unattended run that has neither such a limit nor one in dollars.
/// `spent` is what counts against it already.
pub(super) fn unattended_budget(config: &Config, limits: &Limits, spent: u64) -> Limits {
    let tokens = (limits.tokens.is_none() && limits.usd.is_none()).then(|| spent + config.unattended_tokens);
    Limits { tokens, is_default: true, ..Limits::default() }
}

pub(super) fn limits_of_turn(journal: &Journal, id: &SessionId) -> Result<Option<Limits>> {
    let latest = journal.latest(id, Some(&AgentId::orchestrator()), &["opened", "limited"])?;
    Ok(latest.and_then(|record| match record.entry {
        Entry::Opened(TurnConfig { limits, .. }) | Entry::Limited(limits) => Some(limits),
        _ => None,
    }))
}

/// Returns limits that can be stored. An empty command to verify, as from an unset variable, would always pass.
pub(super) fn hide_secrets_in(mut limits: Limits, config: &Config) -> Result<Limits> {
    if let Some(command) = &mut limits.verify {
        if command.trim().is_empty() {
            return Err(Error::Invalid("the command to verify is empty".to_owned()));
        }
        config.secrets.hide_in(command);
    }
    limits.output_schema.iter_mut().for_each(|schema| config.secrets.hide_in(schema));
    Ok(limits)
}

pub(super) fn check_images_can_be_seen(config: &Config, prompt: &Prompt) -> Result<()> {
    let is_blind = config.models.orchestrator().has_vision == Some(false);
    if !prompt.images.is_empty() && is_blind && config.models.vision.is_none() {
        return Err(Error::Invalid(
            "an image is attached, and \"model_vision\" says that the model cannot see images; set \"vision_model\" to one that can"
                .to_owned(),
        ));
    }
    Ok(())
}

/// Returns whether the session's last turn had this demand on its answer, and has not completed.
fn has_unmet(journal: &Journal, id: &SessionId, demand: fn(Limits) -> Option<String>) -> Result<bool> {
    Ok(limits_of_turn(journal, id)?.and_then(demand).is_some()
        && journal.session(id)?.status != Status::Completed)
}

/// A turn keeps the settings that it began with. Only what the user has closed since is closed to it too.
fn tightened(mut stored: TurnConfig, current: TurnConfig) -> TurnConfig {
    stored.roots.deny.extend(current.roots.deny);
    stored.sandbox.allow_network &= current.sandbox.allow_network;
    stored.sandbox.allow_pip_install &= current.sandbox.allow_pip_install;
    stored.rules.tighten(current.rules);
    // Otherwise a turn whose mode can no longer start could never go on.
    stored.sandbox.allow_fallback |= current.sandbox.allow_fallback;
    stored
}
