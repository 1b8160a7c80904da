//! Launches the sessions that nobody attends, with the settings of their workspaces, and hands one to the daemon.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Context, Error, Result, attachments, daemon, launch, library, remote, resume};
use crate::actors::{self, LaunchFailure, RunSpec, SchedulerState, SessionLauncher};
use crate::config::{Config, Delivery};
use crate::control::wakeup::{self, SchedulerHost};
use crate::journal::{self, Journal, Ownership, Selection};
use crate::messages::{
    ConfigOverrides, Entry, Limits, ManagedBy, ManagedSession, MessageKind, SessionId, Timestamp, Toolset,
    TurnConfig,
};
use crate::schedule::digest;
use crate::schedule::lifecycle::{self, NextAction};
use crate::ui::{self, Tone};

const PICK_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// A run that hangs keeps its job's later runs from starting, so none goes without a time limit.
const JOB_TIME_LIMIT: Duration = Duration::from_secs(6 * 3_600);

struct Settings(Context);

/// `say` is given all that happens there, and nobody is asked anything.
pub fn office(
    context: &Context,
    journal: &Journal,
    host: Option<SchedulerHost>,
    say: impl Fn(Tone, &str) + Send + Sync + 'static,
) -> Arc<SchedulerState> {
    let context = context.with_env(context.env.with_file(&context.home.daemon_variables())).with_notices(say);
    SchedulerState::new(journal, &context.env.clone(), host, Settings(context))
}

impl SessionLauncher for Settings {
    fn launch(
        &self,
        journal: Journal,
        ward: ManagedSession,
        need: NextAction,
    ) -> BoxFuture<'static, std::result::Result<RunSpec, LaunchFailure>> {
        let context = self.0.with_setup(&ward.setup);
        async move {
            let launch = match need {
                NextAction::Opening => open(&context, &journal, &ward.session).await,
                _ => go_on(&context, &journal, &ward.session, need).await,
            };
            launch.map_err(|error| LaunchFailure {
                reason: error.to_string(),
                is_in_settings: matches!(error, Error::Config(_)),
            })
        }
        .boxed()
    }

    /// A `--config` that has gone must not silence the alert that says so.
    fn delivery(&self, workspace: &Path, setup: &ConfigOverrides) -> std::result::Result<Delivery, String> {
        let settings =
            self.0.with_setup(setup).delivery(workspace).or_else(|_| self.0.delivery(self.0.home.path()));
        settings.map_err(|error| error.to_string())
    }

    fn say(&self, text: &str) {
        self.0.note(text);
    }
}

/// The limit on tokens for a run that has neither that nor one in dollars. `spent` counts against it already.
pub fn default_budget(config: &Config, limits: &Limits, spent: u64) -> Limits {
    let tokens = (limits.tokens.is_none() && limits.usd.is_none()).then(|| spent + config.unattended_tokens);
    Limits { tokens, is_default: true, ..Limits::default() }
}

async fn open(context: &Context, journal: &Journal, session: &SessionId) -> Result<RunSpec> {
    let gone = || journal::Error::Refused("the job has been removed".to_owned());
    let (job, firing) = journal.timetable(|timetable| {
        let firing = timetable.firing_of(session)?.ok_or_else(gone)?;
        Ok((timetable.job(&firing.job)?.ok_or_else(gone)?, firing))
    })?;
    let mut config = launch::settings(context, &job.workspace)?;
    let limits = job.limits.clone().or(config.terms.limits.clone());
    config.terms.limits = default_budget(&config, &limits, 0).or(limits);
    config.terms.limits.timeout_ms.get_or_insert(JOB_TIME_LIMIT.as_millis() as u64);
    for toolset in config.terms.toolsets.iter_mut().filter(|toolset| **toolset == Toolset::Schedule) {
        *toolset = Toolset::Notify;
    }
    let (room, now) = (TurnConfig::result_chars(config.terms.context_tokens), Timestamp::now());
    let briefing = journal.timetable(|timetable| digest::briefing(timetable, &job, &firing, now, room))?;
    let mut prompt = attachments::attach(&job.prompt, &[], &config.secrets)?;
    prompt.notice = Some(briefing);
    library::invoke_all(context, &config, &job.skills, &mut prompt)?;
    launch::open_turn(context, journal, (session, &job.workspace), config, prompt).await
}

async fn go_on(
    context: &Context,
    journal: &Journal,
    session: &SessionId,
    need: NextAction,
) -> Result<RunSpec> {
    let info = journal.session(session)?;
    let config = launch::settings(context, &info.workspace)?;
    let limits = resume::limits_of_turn(journal, session)?.unwrap_or_default();
    // An agent must not renew the user's budget by reminding itself.
    let has_budget = limits.usd.is_some() || (limits.tokens.is_some() && !limits.is_default);
    let need = if has_budget && !has_word_from_user(journal, session)? { NextAction::Resume } else { need };
    let spent = if need == NextAction::NextTurn { 0 } else { journal.spent_in_turn(session)?.tokens() };
    let budget = default_budget(&config, &limits, spent);
    let mut launch = resume::prepare_resume(context, journal, info, config, budget).await?;
    if need == NextAction::NextTurn {
        // It was for the work that is complete.
        (launch.config.terms.limits.verify, launch.is_resume) = (None, false);
        journal.open_next_turn(session, &launch.config.terms)?;
    } else if let Some(pause) = actors::begin_resume(journal, session)? {
        return Err(Error::Failed(pause.reason().unwrap_or_default().to_owned()));
    }
    Ok(launch)
}

fn has_word_from_user(journal: &Journal, session: &SessionId) -> Result<bool> {
    let waiting = journal
        .read(session, Selection::Kinds(&["message"], lifecycle::RunEnd::of(journal, session)?.seq))?;
    Ok(waiting
        .iter()
        .any(|record| matches!(record.entry, Entry::Message { kind: MessageKind::Interjection, .. })))
}

/// Puts a session in the daemon's care, and starts one if need be. `let_go` must end our hold on it.
pub async fn detach(
    context: &Context,
    journal: &Journal,
    session: &SessionId,
    let_go: impl Future<Output = ()>,
) -> Result<()> {
    let end = lifecycle::RunEnd::of(journal, session)?;
    journal.change_schedule(|timetable| {
        lifecycle::detach(timetable, session, Some(&context.setup()), Timestamp::now())?;
        // The user has seen that end.
        let ward = timetable.ward(session)?.filter(|_| !end.was_cut_off());
        ward.map_or(Ok(()), |ward| {
            timetable.put_ward(&ManagedSession { concluded: end.seq, ..ward }, Some(Timestamp::now()))
        })
    })?;
    let_go.await;
    daemon::warn_of_other_variables(context);
    daemon::ensure_running(context).await?;
    wakeup::wake_schedulers(&context.home);
    // So that `attach` or `stop` finds it running.
    let deadline = tokio::time::Instant::now() + PICK_UP_TIMEOUT;
    while end.was_cut_off()
        && journal.last_seq(session)? == end.seen
        && tokio::time::Instant::now() < deadline
    {
        tokio::time::sleep(remote::RETRY_INTERVAL).await;
    }
    Ok(())
}

/// For `--detach`, once the prompt or the resume is stored.
pub async fn hand_over(context: &Context, journal: &Journal, ownership: Ownership, json: bool) -> Result {
    let id = ownership.id().clone();
    detach(context, journal, &id, async { drop(ownership) }).await?;
    let budget = resume::limits_of_turn(journal, &id)?.and_then(|limits| limits.tokens);
    let budget = budget.map(|tokens| format!(", with a budget of {tokens} tokens")).unwrap_or_default();
    context.note(&format!("the daemon has session {id}{budget}; `hakase attach {id}` follows it"));
    match json {
        true => ui::print_json(&serde_json::json!({"type": "detached", "session": id}))?,
        false => ui::print(id.as_str())?,
    }
    Ok(std::process::ExitCode::SUCCESS)
}

/// What becomes of something that is stored for a session that is not running.
pub fn prospect(context: &Context, journal: &Journal, session: &SessionId) -> Result<String> {
    let ward = journal.timetable(|timetable| timetable.ward(session))?;
    let schedulers = wakeup::schedulers(&context.home);
    let is_job = ward.as_ref().is_some_and(|ward| matches!(ward.charge, ManagedBy::Job(_)));
    Ok(match ward {
        Some(_) if wakeup::has_daemon(&schedulers) => "the daemon carries the session on".to_owned(),
        Some(_) if is_job && !schedulers.is_empty() => "the scheduler carries the session on".to_owned(),
        Some(_) => format!(
            "the daemon is not running, so start `hakase daemon`, or go on with `hakase resume {session}`"
        ),
        None => format!("the session is not running, so `hakase resume {session}` goes on with it"),
    })
}
