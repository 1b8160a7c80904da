//! The steps around every program that a tool runs.
//!
//! [`ToolContext::run_tracked`] has the sequence. Before the program starts, it checks that the sandbox has no gap that
//! the user has not accepted, starts recording file changes for undo, and saves a baseline of git's hooks and
//! settings. Afterwards, the git guard reverts changes to those files, and undo reports which files have changed.
//! [`ToolContext::confine`] applies the sandbox to each process that is started in between.

use std::path::{Path, PathBuf};

use super::call::run_blocking;
use super::exec::not_started;
use super::python::Environment;
use super::{ToolContext, ToolError};
use crate::config::Secrets;
use crate::journal;
use crate::messages::text::is_in;
use crate::messages::{FileChange, Grant, Permission, ProtectionGap, Timestamp, ToolResult};
use crate::sandbox::{Author, GitGuard, GitWatch, JobFolder, Network, PathPolicy, ProcessSpec, shell};
use crate::undo::{CallChanges, Differ, FileVersions, Scope, Watch};

/// Programs that do not start other programs, and so cannot run git.
const UTILITIES: &str =
    "cd pwd echo printf true ls cat head tail wc grep rg sed sort cut tr diff touch mkdir cp mv tee";

/// The diffs of one command stop once they are this large together.
const MAX_DIFF_BYTES: usize = 64 << 10;

/// Says whether a program runs inside the sandbox.
#[derive(Clone, Copy, PartialEq)]
pub enum Confined {
    Yes,
    /// The user has approved a command outside the sandbox.
    No,
}

/// What a call's programs turn out to have done.
pub(super) struct Aftermath {
    /// A note for the model on what the git guard has reverted.
    pub git_reverted: Option<String>,
    pub changed: Vec<String>,
    pub changes: Vec<FileChange>,
}

impl ToolContext {
    /// Scans the workspace, and returns the gaps in the protection that the user has yet to accept, each with its
    /// reason.
    pub(super) async fn unaccepted_gaps(&self) -> journal::Result<Vec<(ProtectionGap, String)>> {
        let services = self.services.clone();
        let permit = self.permit.clone();
        let mut gaps = run_blocking(move || {
            services.sandbox.scan_workspace(&permit, Author::User);
            services.tracker.catch_up();
            services.sandbox.gaps(&permit)
        })
        .await?;
        let backend = &self.services.sandbox.backend;
        let mut exposed = self.paths_without_backup();
        exposed.retain(|place| backend.is_enforced() && !self.can_protect(place));
        if !exposed.is_empty() {
            let places = self.paths().show_some(&exposed);
            gaps.push((
                ProtectionGap::UncopiedFiles,
                format!("undo has no room for a copy of {places} (undo.max_mb, undo.max_files)"),
            ));
        }
        gaps.retain(|(gap, _)| !self.permit.allows(&Grant::Despite(*gap)));
        Ok(gaps)
    }

    /// Returns whether hakase may run a program for this agent by itself, such as a parser. That needs the agent's
    /// right to run any command without asking.
    pub(super) fn may_run_own_programs(&self) -> bool {
        const COMMAND_TOOL: &str = "system_exec";
        let rules = &self.services.library.turn_config.rules;
        self.grants.has_tool(COMMAND_TOOL)
            && rules.permission(COMMAND_TOOL) == Permission::Allow
            && rules.allowed_commands.is_empty()
    }

    /// Returns the process with this call's sandbox restrictions applied.
    pub(super) fn confine(&self, spec: ProcessSpec, network: Network) -> Result<ProcessSpec, ToolError> {
        self.confine_with(ProcessSpec { git_note: Some(self.git_note()), ..spec }, network, Vec::new())
    }

    fn confine_with(
        &self,
        spec: ProcessSpec,
        network: Network,
        mut read_only: Vec<PathBuf>,
    ) -> Result<ProcessSpec, ToolError> {
        read_only.extend(self.paths_without_backup().into_iter().filter(|place| self.can_protect(place)));
        read_only.extend(self.services.tracker.unprotected().unlinked);
        self.services.sandbox.confine(spec, &self.permit, network, read_only).map_err(not_started)
    }

    /// Runs `work`, which starts programs, and adds the files that they changed and the sandbox's notes to its
    /// result. `text` is the command line or script that the programs were given.
    pub(super) async fn run_tracked(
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
        let (_watch, git) = self.begin_tracking(scope, confined).await?;
        if let Some(git) = &git {
            self.services.log.create_spool_file(&self.id)?;
            self.services.sandbox.note_git(git, &self.permit, &[], &self.git_note()).map_err(not_started)?;
        }
        let began = Timestamp::now();
        let result = work.await;
        // A command that was granted a credential can fetch a secret and write it to a file, so the secret files
        // that it creates do not count as the agent's own.
        let is_trusted = confined == Confined::Yes && !self.permit.has_own_grants();
        if result.as_ref().is_ok_and(|result| result.job.is_some()) {
            // The job's keeper and the jobs actor do the rest when it ends.
            return result;
        }
        let Aftermath { git_reverted, changed, changes } =
            self.finish_tracking(is_trusted.then(|| text.to_owned())).await?;

        let mut result = ToolResult { changed, changes, ..result? };
        let mut notes = Vec::from_iter(git_reverted);
        if confined == Confined::Yes {
            notes.extend(self.services.sandbox.caveats(&self.permit, text, &result.text, began));
            if !result.ok {
                notes.extend(self.explain_failure(&result.text));
            }
        }
        result.text.extend(notes.iter().map(|note| format!("\n[{note}]")));
        Ok(result)
    }

    /// Does the first half of [`Self::run_tracked`] for a background job, and confines the process. The job's keeper
    /// does the rest when the job ends.
    pub(super) async fn prepare_job(
        &self,
        spec: ProcessSpec,
        scope: Scope,
        git_note: PathBuf,
    ) -> Result<(ProcessSpec, Watch), ToolError> {
        let (watch, git) = self.begin_tracking(scope, Confined::Yes).await?;
        // The user goes on working while a job runs, so a later comparison could not tell who changed git's files.
        // They are made read-only instead.
        let mut read_only = git.as_ref().map(GitWatch::places).unwrap_or_default();
        read_only.retain(|place| !self.permit.paths.opens_git_file(place));
        if let Some(git) = &git {
            self.services.sandbox.note_git(git, &self.permit, &read_only, &git_note).map_err(not_started)?;
        }
        Ok((
            self.confine_with(ProcessSpec { git_note: Some(git_note), ..spec }, Network::AsSet, read_only)?,
            watch,
        ))
    }

    /// Runs the git guard and ends the recording for undo. Call it once a call's programs have all ended, even if
    /// they ran before a crash.
    ///
    /// If `agent_command` is given, the new secret files that this command explains count as the agent's own.
    pub(super) async fn finish_tracking(&self, agent_command: Option<String>) -> journal::Result<Aftermath> {
        let services = self.services.clone();
        let permit = self.permit.clone();
        let id = self.id.clone();
        let note = self.git_note();
        let outcome = run_blocking(move || {
            GitGuard::enforce(&note, Some(&services.sandbox.listing));
            services
                .sandbox
                .scan_workspace(&permit, agent_command.as_deref().map_or(Author::User, Author::Agent));
            let CallChanges { names, versions } = services.tracker.end_watch(&id);
            versions.iter().for_each(|file| services.language_servers.note_changed(&file.path));
            let changes = describe_changes(&versions, &permit.paths, &services.secrets);
            Aftermath { git_reverted: GitGuard::report(&note), changed: names, changes }
        })
        .await?;
        self.services.report_undo_warning(&self.agent)?;
        Ok(outcome)
    }

    /// Appends the hints about a job's failure to its output.
    pub(super) fn with_failure_hints(&self, mut output: String) -> String {
        let hints = self.explain_failure(&output);
        output.extend(hints.iter().map(|hint| format!("\n[{hint}]")));
        output
    }

    /// Returns hints on how the sandbox may have caused the failure that a program's output shows.
    pub(super) fn explain_failure(&self, output: &str) -> Vec<String> {
        let lower = output.to_lowercase();
        let was_blocked = ["read-only file system", "resource busy"].iter().any(|sign| lower.contains(sign));
        let is_named =
            |place: &PathBuf| place.file_name().is_some_and(|name| output.contains(&*name.to_string_lossy()));
        match self.paths_without_backup().into_iter().find(is_named) {
            Some(place) if was_blocked => vec![self.explain_missing_backup(&place)],
            _ => {
                let mut hints = self.services.sandbox.explain_failure(&self.permit, output);
                // A traceback through a cell comes from that very environment.
                let lacks_module = output.contains("ModuleNotFoundError") && !output.contains("\"<cell ");
                let python = lacks_module.then(|| Environment::existing_python(self.paths())).flatten();
                hints.extend(
                    python.map(|python| {
                        format!("the packages of python_interpreter are installed for {python}")
                    }),
                );
                hints
            }
        }
    }

    /// Returns the paths that undo could not restore, except those that the user has allowed to be written anyway.
    pub(super) fn paths_without_backup(&self) -> Vec<PathBuf> {
        let mut places = self.services.tracker.unprotected().uncopied;
        places.retain(|place| self.paths().may_change(place) && !self.permit.opens_for_writing(place));
        places
    }

    /// Returns the message that tells the model why such a path is read-only.
    pub(super) fn explain_missing_backup(&self, place: &Path) -> String {
        let name = self.paths().show(place);
        format!(
            "{name} is read-only, since undo has no room for a copy of it. A command can ask the user to allow a \
             change, with needs: [\"write:{name}\"]."
        )
    }

    /// Takes the snapshot for undo and the baseline for the git guard. It fails if the sandbox has a gap that the
    /// user has not accepted.
    async fn begin_tracking(
        &self,
        scope: Scope,
        confined: Confined,
    ) -> Result<(Watch, Option<GitWatch>), ToolError> {
        // A skill's commands and the user's check get here without an approval step, so the gaps are checked again.
        if let Some((_, reason)) = self.unaccepted_gaps().await?.first().filter(|_| confined == Confined::Yes)
        {
            return Err(format!(
                "Nothing was run: {reason}. The user is asked about that at the next system_exec."
            )
            .into());
        }
        let services = self.services.clone();
        let permit = self.permit.clone();
        let id = self.id.clone();
        let begun = run_blocking(move || {
            let tracker = &services.tracker;
            let sandbox = &services.sandbox;
            if let Scope::Workspace { text, is_job, .. } = &scope {
                permit.paths.import_named_into_tmp(text);
                // A line that cannot run git need not wait, and gets git's objects read-only meanwhile.
                let can_skip_wait = || {
                    !*is_job
                        && confined == Confined::Yes
                        && sandbox.backend.protects_inside_roots()
                        && runs_only_utilities(text)
                };
                if !tracker.unprotected().unlinked.is_empty() && !can_skip_wait() {
                    tracker.wait_until_objects_are_linked();
                }
            }
            let jobs = JobFolder::running(services.log.journal().home(), services.log.session());
            let open_note = jobs.iter().find(|job| job.was_command()).map(JobFolder::git_note);
            (
                tracker.watch(&id, &scope),
                sandbox.watch_git(&permit, open_note.as_deref()).filter(|_| confined == Confined::Yes),
            )
        })
        .await?;
        self.services.report_undo_warning(&self.agent)?;
        Ok(begun)
    }

    /// Returns whether the sandbox can make this path read-only. A path that contains the workspace is left
    /// writable, since no work could be done otherwise.
    fn can_protect(&self, place: &Path) -> bool {
        self.services.sandbox.backend.protects_inside_roots() && !self.paths().workspace().starts_with(place)
    }

    /// Returns the file in which this call's baseline for the git guard is saved.
    pub(super) fn git_note(&self) -> PathBuf {
        self.services.log.spool_path(&self.id).with_extension("git")
    }
}

/// Compares the versions of the files that a command has changed. Once the diffs have used up their room, the other
/// files get only their counts.
pub(super) fn describe_changes(
    versions: &[FileVersions],
    paths: &PathPolicy,
    secrets: &Secrets,
) -> Vec<FileChange> {
    let mut used = 0;
    let describe = |file: &FileVersions| {
        let differ = Differ { secrets, encoding: None, is_secret: paths.may_have_held_secrets(&file.path) };
        let mut change = differ.preview(paths.show(&file.path), file);
        change.diff.take_if(|_| used > MAX_DIFF_BYTES);
        used += change.diff.as_ref().map_or(0, String::len);
        change
    };
    versions.iter().map(describe).collect()
}

fn runs_only_utilities(line: &str) -> bool {
    shell::commands(line).iter().all(|command| is_in(UTILITIES, command.program()))
}
