//! Commits the work of a session that runs in a worktree, at the end of each turn.
//!
//! An answer is committed before it is stored as the turn's end, so a turn that has completed is on its branch. The
//! commit does nothing if the branch has the files already, which makes it safe to repeat after a crash.

use super::context::RunContext;
use super::summary;
use crate::actors::supervision::off_thread;
use crate::config::Worktree;
use crate::journal::{Guard, Selection};
use crate::messages::text::one_line;
use crate::messages::{AgentId, CallId, Entry, MessageKind, Outcome, Seq, StopCause};
use crate::sandbox::{JobFolder, KeeperPool};
use crate::undo::Scope;
use crate::worktrees::{self, Git};

const MAX_SUBJECT_CHARS: usize = 72;

/// Returns the worktree to which this run commits, if there is one.
pub fn worktree_of(run: &RunContext) -> Option<&Worktree> {
    run.services.sandbox.worktree.as_ref().filter(|_| !run.turn_config.is_plan)
}

/// Commits the work of a turn that has its answer. Returns the entries that say so, and what was left out.
pub async fn commit_answer(run: &RunContext) -> Result<Vec<Entry>, String> {
    let committed = commit(run, run.services.keeper_pool.clone(), "").await;
    committed.map_err(|error| {
        run.services.secrets.hide(&format!("the work could not be committed: {error}")).into_owned()
    })
}

/// Commits what a turn has done before it stopped. A shutdown and a sleep do without that, since the turn goes on later.
pub async fn commit_unfinished(run: &RunContext, outcome: &Outcome) {
    let is_sleep = matches!(outcome, Outcome::Paused { .. })
        && summary::sleeps(run.log.journal(), &run.info.id, Seq::END).unwrap_or(false);
    if is_sleep
        || matches!(outcome, Outcome::Completed { .. } | Outcome::Interrupted { cause: StopCause::Shutdown })
    {
        return;
    }
    let keeper_pool = run.services.keeper_pool.separate();
    let warning = |error| {
        let text = format!("the work so far could not be committed: {error}");
        vec![Entry::Warned(run.services.secrets.hide(&text).into_owned())]
    };
    for entry in commit(run, keeper_pool.clone(), "Unfinished: ").await.unwrap_or_else(warning) {
        // The run is over, and the branch has the commit whether or not the journal says so.
        let _ = run.log.journal().append(&run.info.id, Guard::None, &[(AgentId::orchestrator(), entry)]);
    }
    keeper_pool.shut_down().await;
}

async fn commit(run: &RunContext, keeper_pool: KeeperPool, lead: &str) -> worktrees::Result<Vec<Entry>> {
    let Some(worktree) = worktree_of(run) else { return Ok(Vec::new()) };
    let git = &Git::new(run.services.sandbox.clone(), keeper_pool)?;
    let folder = worktree.folder.display();
    if worktrees::is_in_mid_operation(git).await? {
        let text = format!("nothing was committed, since a rebase or a conflict is unfinished in {folder}");
        return Ok(vec![Entry::Warned(text)]);
    }
    let journal = run.log.journal();
    let session = &run.info.id;
    let subject = one_line(&format!("{lead}{}", request_of_turn(run)), MAX_SUBJECT_CHARS);
    let message = format!("{subject}\n\nHakase-Session: {session}");
    let is_idle = JobFolder::running(journal.home(), session).is_empty();
    let commit = as_part_of_turn(run, worktrees::commit(git, worktree, &message, is_idle)).await?;

    let last = journal.latest(session, Some(&AgentId::orchestrator()), &["committed"]).ok().flatten();
    let entry = Entry::Committed { branch: worktree.branch.clone(), commit: commit.clone() };
    let is_new = last.map_or(commit != worktree.base, |last| last.entry != entry);
    let mut entries = Vec::from_iter(is_new.then_some(entry));
    let others = worktrees::other_repositories_with_work(git, worktree).await?;
    if !others.is_empty() {
        let names = git.paths().show_some(&others);
        entries.push(Entry::Warned(format!(
            "the work in {names} belongs to another repository, and is only in {folder}"
        )));
    }
    Ok(entries)
}

/// Has undo record what `work` does to the repository, so that it takes the commit back with the turn's files.
async fn as_part_of_turn<T>(run: &RunContext, work: impl Future<Output = T>) -> T {
    let call = CallId::random();
    let scope =
        Scope::Workspace { text: "git commit".to_owned(), lock: run.log.spool_path(&call), is_job: false };
    let services = run.services.clone();
    let watched = call.clone();
    let _watch = off_thread(move || services.tracker.watch(&watched, &scope)).await;
    let result = work.await;
    let services = run.services.clone();
    off_thread(move || services.tracker.end_watch(&call)).await;
    result
}

/// Returns the first line of what the user has asked for in this turn.
fn request_of_turn(run: &RunContext) -> String {
    let journal = run.log.journal();
    let messages = journal
        .last_turn(&run.info.id)
        .and_then(|(opened, _)| journal.read(&run.info.id, Selection::Kinds(&["message"], opened)));
    let request = messages.into_iter().flatten().find_map(|record| match record.entry {
        Entry::Message { kind: MessageKind::Prompt | MessageKind::Interjection, text, .. } => {
            text.lines().find(|line| !line.trim().is_empty()).map(str::to_owned)
        }
        _ => None,
    });
    request.unwrap_or_else(|| format!("The work of session {}", run.info.id))
}
