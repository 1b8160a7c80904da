//! `hakase resume`.

use super::limits::LimitFlags;
use super::{Context, Error, Result, exit_code, launch, unattended};
use crate::actors::{self, RunSpec, StopSource};
use crate::config::Config;
use crate::journal::{Guard, Journal, Ownership, SessionInfo};
use crate::messages::{AgentId, Entry, Limits, Outcome, Role, SessionId, Status, StopCause, TurnConfig};
use crate::sandbox::JobFolder;
use crate::ui::EventSink;

#[derive(clap::Args)]
pub struct Resume {
    /// The session; by default the latest unfinished one, preferring this folder's
    id: Option<SessionId>,
    /// Print events as JSON Lines
    #[arg(long)]
    json: bool,
    /// Hand it to the daemon, which is started if need be, and return
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Resume {
    pub async fn execute(self, context: &Context) -> Result {
        let id = match self.id {
            Some(id) => id,
            None => latest_unfinished(context, &context.journal()?)?,
        };
        resume(context, &id, self.json, self.detach, self.limits)
            .await
            .inspect_err(|error| launch::report_failure(self.json, &id, error))
    }
}

async fn resume(context: &Context, id: &SessionId, json: bool, detach: bool, flags: LimitFlags) -> Result {
    if detach {
        context.refuse_agents("resume --detach")?;
    }
    let journal = context.journal()?;
    let ownership = journal.own(id)?;
    let (info, screen) = (journal.session(id)?, EventSink::run(&context.env, json));
    if let Some(outcome) = completion(&journal, id).await? {
        if detach {
            return unattended::hand_over(context, &journal, ownership, json).await;
        }
        return Ok(exit_code(&launch::conclude(screen, id, outcome)?));
    }
    launch::check_workspace(&info)?;
    let config = launch::prepare(context, &info.workspace)?;
    let limits = flags.into_limits(&config.secrets);
    let launch = prepare_resume(context, &journal, info, config, limits).await?;
    if detach {
        let handing_over = Entry::Ended(Outcome::Interrupted { cause: StopCause::Shutdown });
        journal.append(id, Guard::None, &[(AgentId::orchestrator(), handing_over)])?;
        return unattended::hand_over(context, &journal, ownership, json).await;
    }
    Ok(exit_code(&go_on(&journal, ownership, launch, screen, StopSource::listen()?).await?))
}

/// The outcome of a session that has nothing left to do.
pub async fn completion(journal: &Journal, id: &SessionId) -> Result<Option<Outcome>> {
    let outcome @ Outcome::Completed { .. } = journal.outcome(id)? else { return Ok(None) };
    // A crash may have come between the answer and the end of the jobs.
    JobFolder::stop_all(journal.home(), id).await;
    Ok(Some(outcome))
}

pub async fn go_on(
    journal: &Journal,
    ownership: Ownership,
    launch: RunSpec,
    screen: EventSink,
    stops: StopSource,
) -> Result<Outcome> {
    let shown = journal.last_seq(ownership.id())?;
    match actors::begin_resume(journal, ownership.id()).unwrap_or_else(|error| Some(error.pause())) {
        Some(pause) => launch::conclude(screen, ownership.id(), pause),
        None => Ok(actors::run(journal, ownership, launch, (screen, shown), stops).await?),
    }
}

/// Settles the terms on which a session goes on. `limits` replace those of its turn.
pub async fn prepare_resume(
    context: &Context,
    journal: &Journal,
    info: SessionInfo,
    mut config: Config,
    limits: Limits,
) -> Result<RunSpec> {
    let id = &info.id;
    let orchestrator = AgentId::orchestrator();
    let latest = |kinds| {
        journal.latest(id, Some(&orchestrator), kinds).map(|record| record.map(|record| record.entry))
    };
    if let (_, Some(stored)) = journal.last_turn(id)? {
        config.terms = keep_terms(stored, config.terms);
    }
    config.terms.limits = limits_of_turn(journal, id)?.unwrap_or(config.terms.limits);
    let earlier = config.terms.limits;
    config.terms.limits = limits.or(earlier.clone());
    config.check_prices()?;
    let backend = launch::choose_sandbox(context, &config, &info.workspace).await?;
    if config.terms.limits != earlier {
        journal.append(
            id,
            Guard::None,
            &[(orchestrator.clone(), Entry::Limited(config.terms.limits.clone()))],
        )?;
    }
    if let Some(Entry::Replied { reply, .. }) = latest(&["replied"])?
        && let model = &config.models.of(Role::Orchestrator).name
        && reply.model != *model
    {
        context.note(&format!(
            "the last reply came from {}, and this goes on with {model}; --model chooses",
            reply.model
        ));
    }
    Ok(RunSpec { env: context.env.clone(), config, backend, info, is_resume: true })
}

pub fn limits_of_turn(journal: &Journal, id: &SessionId) -> Result<Option<Limits>> {
    let latest = journal.latest(id, Some(&AgentId::orchestrator()), &["opened", "limited"])?;
    Ok(latest.and_then(|record| match record.entry {
        Entry::Opened(TurnConfig { limits, .. }) | Entry::Limited(limits) => Some(limits),
        _ => None,
    }))
}

/// A turn keeps the terms that it began with. Only what the user has closed since is closed to it too.
fn keep_terms(mut stored: TurnConfig, current: TurnConfig) -> TurnConfig {
    stored.roots.deny.extend(current.roots.deny);
    stored.sandbox.allow_network &= current.sandbox.allow_network;
    stored.sandbox.allow_pip_install &= current.sandbox.allow_pip_install;
    stored.rules.tighten(current.rules);
    // Otherwise a turn whose mode can no longer start could never go on.
    stored.sandbox.allow_fallback |= current.sandbox.allow_fallback;
    stored
}

fn latest_unfinished(context: &Context, journal: &Journal) -> Result<SessionId> {
    let here = context.current_folder().ok();
    let mut sessions = journal.sessions()?;
    sessions.retain(|session| !matches!(session.status, Status::Completed | Status::Running));
    let latest =
        sessions.iter().find(|session| Some(&session.workspace) == here.as_ref()).or(sessions.first());
    let none =
        || Error::Usage("no session is waiting to be resumed; `hakase sessions list` shows all".to_owned());
    latest.map(|session| session.id.clone()).ok_or_else(none)
}
