//! What is done around every program that a tool runs: the sandbox, the guard on git's files, and undo's record.

use std::path::{Path, PathBuf};

use super::call::on_thread;
use super::exec::not_started;
use super::{ToolContext, ToolError};
use crate::journal;
use crate::messages::text::is_in;
use crate::messages::{Gap, Grant, Timestamp, ToolResult};
use crate::sandbox::{Author, GitGuard, GitWatch, Network, ProcessSpec, shell};
use crate::undo::{Scope, Watch};

/// Programs that start no other.
const UTILITIES: &str =
    "cd pwd echo printf true ls cat head tail wc grep rg sed sort cut tr diff touch mkdir cp mv tee";

#[derive(Clone, Copy, PartialEq)]
pub enum Confined {
    Yes,
    /// The user has approved a command outside the sandbox.
    No,
}

impl ToolContext {
    /// Looks at the workspace, and returns the gaps in the protection that the user has yet to accept.
    pub(super) async fn survey(&self) -> journal::Result<Vec<(Gap, String)>> {
        let (services, permit) = (self.services.clone(), self.permit.clone());
        let mut gaps = on_thread(move || {
            services.sandbox.survey(&permit, Author::User);
            services.tracker.catch_up();
            services.sandbox.gaps(&permit)
        })
        .await?;
        let (backend, mut exposed) = (&self.services.sandbox.backend, self.uncopied());
        exposed.retain(|place| backend.is_enforced() && !self.can_protect(place));
        if !exposed.is_empty() {
            let places = self.paths().show_some(&exposed);
            gaps.push((
                Gap::UncopiedFiles,
                format!("undo has no room for a copy of {places} (undo.max_mb, undo.max_files)"),
            ));
        }
        gaps.retain(|(gap, _)| !self.permit.allows(&Grant::Despite(*gap)));
        Ok(gaps)
    }

    /// The job as it is to be started.
    pub(super) fn confine(&self, job: ProcessSpec, network: Network) -> Result<ProcessSpec, ToolError> {
        self.confine_with(ProcessSpec { git_note: Some(self.git_note()), ..job }, network, Vec::new())
    }

    fn confine_with(
        &self,
        job: ProcessSpec,
        network: Network,
        mut read_only: Vec<PathBuf>,
    ) -> Result<ProcessSpec, ToolError> {
        read_only.extend(self.uncopied().into_iter().filter(|place| self.can_protect(place)));
        read_only.extend(self.services.tracker.unprotected().unlinked);
        self.services.sandbox.confine(job, &self.permit, network, read_only).map_err(not_started)
    }

    /// Does work that runs programs, and notes which files they change. `text` is what they were told.
    pub(super) async fn tracked(
        &self,
        text: &str,
        confined: Confined,
        work: impl Future<Output = Result<ToolResult, ToolError>>,
    ) -> Result<ToolResult, ToolError> {
        let scope = Scope::Workspace {
            text: text.to_owned(),
            lock: self.services.log.spool_path(&self.id),
            is_job: false,
        };
        let (_watch, git) = self.begin(scope, confined).await?;
        if let Some(git) = &git {
            self.services.log.create_spool_file(&self.id)?;
            self.services.sandbox.note_git(git, &self.permit, &[], &self.git_note()).map_err(not_started)?;
        }
        let began = Timestamp::now();
        let result = work.await;
        // With a live credential, a command can fetch a secret and write it down.
        let is_trusted = confined == Confined::Yes && !self.permit.has_own_grants();
        let (taken_back, changed) = self.finish(is_trusted.then(|| text.to_owned())).await?;

        let mut result = ToolResult { changed, ..result? };
        let mut notes = Vec::from_iter(taken_back);
        if confined == Confined::Yes {
            notes.extend(self.services.sandbox.caveats(&self.permit, text, &result.text, began));
            notes.extend((!result.ok).then(|| self.explain_failure(&result.text)).into_iter().flatten());
        }
        result.text.extend(notes.iter().map(|note| format!("\n[{note}]")));
        Ok(result)
    }

    /// Like [`Self::tracked`], for a background job, whose keeper sees to its end.
    pub(super) async fn prepare_job(
        &self,
        job: ProcessSpec,
        scope: Scope,
        git_note: PathBuf,
    ) -> Result<(ProcessSpec, Watch), ToolError> {
        let (watch, git) = self.begin(scope, Confined::Yes).await?;
        // The user goes on working beside a job, so a comparison could not tell whose a change is.
        let mut read_only = git.as_ref().map(GitWatch::places).unwrap_or_default();
        read_only.retain(|place| !self.permit.paths.opens_git_file(place));
        if let Some(git) = &git {
            self.services.sandbox.note_git(git, &self.permit, &read_only, &git_note).map_err(not_started)?;
        }
        Ok((
            self.confine_with(ProcessSpec { git_note: Some(git_note), ..job }, Network::AsSet, read_only)?,
            watch,
        ))
    }

    /// Once a call's programs have all ended, also before a crash. Returns what the guard on git has taken back,
    /// and the changed files. With `agents_text`, the new secret files that it explains count as the agent's own.
    pub(super) async fn finish(
        &self,
        agents_text: Option<String>,
    ) -> journal::Result<(Option<String>, Vec<String>)> {
        let (services, permit, id, note) =
            (self.services.clone(), self.permit.clone(), self.id.clone(), self.git_note());
        let outcome = on_thread(move || {
            GitGuard::enforce(&note, Some(&services.sandbox.listing));
            services.sandbox.survey(&permit, agents_text.as_deref().map_or(Author::User, Author::Agent));
            (GitGuard::report(&note), services.tracker.conclude(&id))
        })
        .await?;
        self.services.pass_on_notice(&self.agent).map(|()| outcome)
    }

    /// What may lie behind the output of a program that has failed.
    pub(super) fn explain_failure(&self, output: &str) -> Vec<String> {
        let lower = output.to_lowercase();
        let was_stopped = ["read-only file system", "resource busy"].iter().any(|sign| lower.contains(sign));
        let is_named =
            |place: &PathBuf| place.file_name().is_some_and(|name| output.contains(&*name.to_string_lossy()));
        match self.uncopied().into_iter().find(is_named) {
            Some(place) if was_stopped => vec![self.without_copy(&place)],
            _ => self.services.sandbox.explain_failure(&self.permit, output),
        }
    }

    /// The files that undo could not restore, and that the user has not opened all the same.
    pub(super) fn uncopied(&self) -> Vec<PathBuf> {
        let mut places = self.services.tracker.unprotected().uncopied;
        places.retain(|place| self.paths().may_change(place) && !self.permit.opens_for_writing(place));
        places
    }

    pub(super) fn without_copy(&self, place: &Path) -> String {
        let name = self.paths().show(place);
        format!(
            "{name} is read-only, since undo has no room for a copy of it. A command can ask the user to allow a \
             change, with needs: [\"write:{name}\"]."
        )
    }

    /// Takes undo's snapshot and git's baseline.
    async fn begin(&self, scope: Scope, confined: Confined) -> Result<(Watch, Option<GitWatch>), ToolError> {
        // A skill's commands and the user's check come here without having asked.
        if let Some((_, reason)) = self.survey().await?.first().filter(|_| confined == Confined::Yes) {
            return Err(format!(
                "Nothing was run: {reason}. The user is asked about that at the next system_exec."
            )
            .into());
        }
        let (services, permit, id) = (self.services.clone(), self.permit.clone(), self.id.clone());
        let begun = on_thread(move || {
            let (tracker, sandbox) = (&services.tracker, &services.sandbox);
            if let Scope::Workspace { text, is_job, .. } = &scope {
                permit.paths.import_named_into_tmp(text);
                // A line that cannot run git need not wait, and gets git's objects read-only meanwhile.
                let may_go_ahead = || {
                    !*is_job
                        && confined == Confined::Yes
                        && sandbox.backend.has_mounts()
                        && runs_only_utilities(text)
                };
                if !tracker.unprotected().unlinked.is_empty() && !may_go_ahead() {
                    tracker.wait_until_objects_are_linked();
                }
            }
            (tracker.watch(&id, &scope), sandbox.watch_git(&permit).filter(|_| confined == Confined::Yes))
        })
        .await?;
        self.services.pass_on_notice(&self.agent)?;
        Ok(begun)
    }

    /// With the whole workspace read-only, no work could be done.
    fn can_protect(&self, place: &Path) -> bool {
        self.services.sandbox.backend.has_mounts() && !self.paths().workspace().starts_with(place)
    }

    fn git_note(&self) -> PathBuf {
        self.services.log.spool_path(&self.id).with_extension("git")
    }
}

fn runs_only_utilities(line: &str) -> bool {
    shell::commands(line).iter().all(|command| is_in(UTILITIES, command.program()))
}
