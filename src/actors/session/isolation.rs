//! Gives a sub-agent a worktree of its own, and has that merged when the sub-agent has ended.
//!
//! The sub-agent opens its worktree before its first step, and again after a restart. The dispatcher concludes it before
//! it reports, one worktree at a time. Both can be repeated after a crash.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::context::RunContext;
use super::services::Isolation;
use super::{background_jobs, language_server};
use crate::config::{Config, Worktree};
use crate::journal::{self, Selection};
use crate::messages::text::head;
use crate::messages::{AgentId, CallId, Digest, Entry, MERGE_TOOL, Outcome, Record, Seq, ToolResult};
use crate::tools::{self, CatalogSearch, Merged, ToolContext, ToolError, ToolServices};
use crate::worktrees::{self, Preparation, Start};

/// Opens a sub-agent's worktree. Returns the entry that says so, or the one that ends the sub-agent.
pub async fn begin(run: &RunContext, agent: &AgentId) -> Entry {
    match open(run, agent).await {
        Ok((Worktree { folder, branch, .. }, _)) => Entry::Isolated { folder, branch },
        Err(problem) => {
            // A paused session stores nothing more, so the resume tries again.
            let _ = run.log.pause_if_disk_is_full();
            let reason =
                run.services.secrets.hide(&format!("its worktree could not be made: {problem}")).into_owned();
            Entry::Ended(Outcome::Failed { reason })
        }
    }
}

/// Merges the worktree of a sub-agent that has ended, stores the result as that of a call, and removes the checkout.
pub async fn conclude(run: &RunContext, agent: &AgentId, folder: &Path) -> journal::Result<()> {
    let Some(Record { seq, entry: Entry::Ended(outcome), .. }) = run.log.latest(Some(agent), &["ended"])?
    else {
        return Ok(());
    };
    let call = CallId::derived(&format!("merge {agent} {}", seq.0));
    let history = run.log.read(Selection::Call(&call))?;
    if !history
        .iter()
        .any(|record| matches!(record.entry, Entry::CallFinished { .. } | Entry::Damaged { .. }))
    {
        let _activity = run.limit_tracker.begin_activity();
        background_jobs::end_those_of(run, agent).await?;
        let summary = format!("the changes of {agent}");
        run.log
            .append(agent, Entry::CallStarted { call: call.clone(), tool: MERGE_TOOL.to_owned(), summary })?;
        let mut result = match merge(run, agent, &call, matches!(outcome, Outcome::Completed { .. })).await {
            Ok(result) => result,
            Err(ToolError::Journal(error)) => return Err(error),
            Err(problem) => ToolResult::failure(format!(
                "Its worktree in {} could not be merged: {problem}",
                folder.display()
            )),
        };
        if !result.ok {
            // The resume finishes a merge that has failed for lack of space.
            run.log.pause_if_disk_is_full()?;
        }
        run.services.secrets.hide_in(&mut result.text);
        run.log.append(agent, Entry::CallFinished { call, tool: MERGE_TOOL.to_owned(), result })?;
    }
    if let Some((_, services)) = run.isolation.open.remove(agent) {
        services
            .language_servers
            .all()
            .iter()
            .for_each(|server| run.actors.remove(&language_server::id(server)));
    }
    if let Err(problem) = remove_if_given_up(run, folder).await {
        run.log
            .append(agent, Entry::Warned(format!("{} could not be removed: {problem}", folder.display())))?;
    }
    Ok(())
}

async fn merge(
    run: &RunContext,
    agent: &AgentId,
    call: &CallId,
    is_complete: bool,
) -> Result<ToolResult, ToolError> {
    let (worktree, services) = open(run, agent).await?;
    let context = ToolContext::outside_call(run.services.clone(), agent.clone(), Default::default());
    let context = ToolContext { id: call.clone(), ..context };
    let Merged { result, removable } =
        tools::merge_worktree(&context, &services.git()?, worktree, is_complete).await?;
    removable.as_ref().map(worktrees::give_up_checkout).transpose()?;
    Ok(result)
}

async fn remove_if_given_up(run: &RunContext, folder: &Path) -> worktrees::Result<()> {
    let home = run.log.journal().home();
    let Some(worktree) = Worktree::containing(home, folder).filter(|worktree| worktree.ready_since.is_none())
    else {
        return Ok(());
    };
    let source = run.services.git()?;
    if !worktrees::remove(&source, &worktree).await? {
        worktrees::forget(home, &worktree, &workspace_in(run, &worktree, &source.top));
    }
    Ok(())
}

/// Returns the sub-agent's worktree and its services. It first makes whichever of them is missing.
async fn open(run: &RunContext, agent: &AgentId) -> Result<(Worktree, Arc<ToolServices>), ToolError> {
    let Isolation { builder, config, open } = &run.isolation;
    let source = run.services.git()?;
    let name = name_of(run, agent)?;
    let (mut worktree, _) =
        worktrees::register(run.log.journal().home(), &run.info.workspace, &name, &run.info.id)?;
    if let Some(services) = run.isolation.services_of(agent) {
        return Ok((worktree, services));
    }
    let workspace = workspace_in(run, &worktree, &source.top);
    let preparation = Preparation::of(config);
    let mut config = Config::clone(config);
    config.move_into(&worktree, &source.top);
    if !worktree.is_ready() {
        worktrees::require_merge_support(&source).await?;
        let sandbox = || builder.sandbox(&config, &workspace);
        worktree = worktrees::create(&source, worktree, Start::PresentFiles, preparation, sandbox).await?;
    }
    let search = CatalogSearch::start(&config, &builder.env, run.log.journal().home());
    let services = builder
        .build(&Arc::new(config), &workspace, search, Some(agent), |_| run.services.servers.clone())
        .await?;
    let services = Arc::new(services);
    open.insert(agent.clone(), services.clone());
    Ok((worktree, services))
}

fn workspace_in(run: &RunContext, worktree: &Worktree, source: &Path) -> PathBuf {
    worktree.counterpart(&run.info.workspace, source)
}

/// Returns the name of a sub-agent's worktree. It follows from the sub-agent's first entry, so it is the same after a
/// resume, and differs for a sub-agent of the same name in another session or after a rewind.
fn name_of(run: &RunContext, agent: &AgentId) -> journal::Result<String> {
    let mut first = None;
    run.log.scan(Selection::Agent(agent, Seq::START), |record| {
        _ = first.get_or_insert((record.seq, record.at))
    })?;
    let (seq, at) = first.map(|(seq, at)| (seq.0, at.0)).unwrap_or_default();
    let mark = Digest::of(format!("{} {seq} {at}", run.info.workspace.display()).as_bytes());
    let name = agent.as_str().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    Ok(format!("{}-{}", head(&name, 40), head(mark.short(), 8)))
}
