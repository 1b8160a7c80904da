//! Holds the state of one session's sandbox, which confines commands, Python and pip alike.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use parking_lot::{Mutex, MutexGuard};

use super::git_guard::{Baseline, GitGuard};
use super::paths::is_under;
use super::stand_ins::{self, Author, StandIns};
use super::surroundings::{Surroundings, TMP};
use super::{
    ExchangeFile, Grants, PathPolicy, PrivateHome, SandboxBackend, known_paths, links, restrictions, shell,
};
use crate::config::{Config, Environment, Home, Secrets, Worktree};
use crate::messages::{Grant, ProtectionGap, SandboxConfig, SessionId};
use crate::workspace::{Listing, MAX_ENTRIES, git};

/// One session's sandbox. `confine.rs`, `notes.rs` and `own_programs.rs` add further methods to it.
pub struct Sandbox {
    /// The session's paths without any grants. A [`Permit`] adds those.
    pub paths: PathPolicy,
    pub config: SandboxConfig,
    pub backend: SandboxBackend,
    pub listing: Arc<Listing>,
    /// The worktree that the workspace lies in, if hakase has made it.
    pub worktree: Option<Worktree>,
    pub(super) env: Environment,
    pub(super) secrets: Secrets,
    grants: Grants,
    pub(super) temp: PathBuf,
    /// The folder in which the git guard keeps copies of what it reverts.
    copies: PathBuf,
    /// The folder for the git guard's notes about programs that are no tool call.
    pub(super) git_notes: PathBuf,
    pub(super) private_home: PrivateHome,
    /// The files that were in the private home when it was last examined, each with its stamp. It is `None`
    /// until the first command has prepared that home.
    pub(super) home_files: Mutex<Option<HashSet<(PathBuf, i64)>>>,
    pub(super) has_told_of_tmp: AtomicBool,
    pub(super) has_told_of_stand_ins: AtomicBool,
    stand_ins: Mutex<StandIns>,
    /// The user's secret files that were in the shared `/tmp` before the first command. Later ones may belong to
    /// commands.
    secret_files_in_tmp: OnceLock<Vec<PathBuf>>,
    /// What macOS's `mktemp` had made before the first command, and therefore for other programs.
    pub(super) made_by_mktemp: OnceLock<Vec<PathBuf>>,
    /// Commands that overlap share one baseline. Otherwise the later command's baseline would accept what the
    /// earlier one has planted as the user's.
    git_baseline: Mutex<Option<Arc<Baseline>>>,
}

/// What one call may reach: the session's roots, and what the user has granted.
pub struct Permit {
    pub paths: PathPolicy,
    grants: Vec<Grant>,
    has_own_grants: bool,
    /// Whether a program in a worktree may change all of the repository, as hakase's own use of git must.
    pub(super) manages_repository: bool,
}

/// A handle on the git baseline, which a command holds until git's files have been compared.
pub struct GitWatch(Arc<Baseline>);

impl Permit {
    pub fn allows(&self, grant: &Grant) -> bool {
        self.grants.contains(grant)
    }

    /// Opens the whole work tree for writing if the line runs a git command that changes it. In a sub-folder,
    /// git would otherwise switch the branch and leave the other folders as they were.
    pub fn for_line(self, line: &str) -> Self {
        match self.paths.rest_of_repository().map(Path::to_owned) {
            Some(top) if shell::changes_work_tree(line) => {
                Self { paths: self.paths.with_write_root(&top), ..self }
            }
            _ => self,
        }
    }

    pub fn managing_repository(self) -> Self {
        Self { manages_repository: true, ..self }
    }

    /// Returns the permit with other paths, for a program that hakase itself has chosen to run.
    pub fn with_paths(self, change: impl FnOnce(PathPolicy) -> PathPolicy) -> Self {
        Self { paths: change(self.paths), ..self }
    }

    /// Returns whether something has been opened for this call in particular.
    pub fn has_own_grants(&self) -> bool {
        self.has_own_grants
    }

    /// Returns whether the user has granted write access to this path, or to a folder that holds it.
    pub fn opens_for_writing(&self, path: &Path) -> bool {
        self.grants.iter().any(|grant| matches!(grant, Grant::Write(place) if path.starts_with(place)))
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = &str> {
        self.grants
            .iter()
            .filter_map(|grant| if let Grant::Variable(name) = grant { Some(name.as_str()) } else { None })
    }
}

impl GitWatch {
    /// Returns the hooks and settings, which are read-only for a background job.
    pub fn places(&self) -> Vec<PathBuf> {
        self.0.places()
    }
}

impl Sandbox {
    pub fn new(
        backend: SandboxBackend,
        config: &Config,
        env: &Environment,
        home: &Home,
        (session, workspace): (&SessionId, &Path),
    ) -> Self {
        let mut paths = PathPolicy::new(workspace, &config.turn_config.roots, home.path(), env.user_home())
            .with_repository();
        let temp = home.temp(session);
        let private_home = PrivateHome::of(home, paths.workspace(), backend.has_mounts());
        if backend != SandboxBackend::Off {
            let stores = [known_paths::credential_stores(env), config.key_files.clone()].concat();
            let surroundings = Surroundings {
                backend: backend.clone(),
                env: env.clone(),
                home: private_home.clone(),
                temp: links::real(&temp),
                known_paths: OnceLock::new(),
            };
            paths = paths.with_sandbox(&stores, surroundings);
            // These values are registered now, since the file tools may come upon them elsewhere before any
            // command has run.
            let own_files = stand_ins::directly_in(paths.workspace(), false).into_iter();
            let own_files = own_files.filter(|(path, _)| paths.is_secret(path));
            config
                .secrets
                .add(own_files.flat_map(|(_, redacted)| stand_ins::random_looking(redacted.values)));
        }
        if config.turn_config.is_plan {
            paths = paths.read_only();
        }
        if backend != SandboxBackend::Off && !backend.is_enforced() {
            restrictions::hide_own_memory();
        }
        Self {
            listing: Arc::new(paths.listing()),
            worktree: Worktree::containing(home, paths.workspace()),
            grants: Grants::of(home, paths.workspace()),
            paths,
            config: config.turn_config.sandbox.clone(),
            backend,
            env: env.clone(),
            secrets: config.secrets.clone(),
            temp,
            copies: home.undo_copies(session).join("git"),
            git_notes: home.run().join("git-notes"),
            private_home,
            home_files: Mutex::default(),
            has_told_of_tmp: AtomicBool::new(false),
            has_told_of_stand_ins: AtomicBool::new(false),
            stand_ins: Mutex::default(),
            secret_files_in_tmp: OnceLock::new(),
            made_by_mktemp: OnceLock::new(),
            git_baseline: Mutex::default(),
        }
    }

    /// Returns the permit for one call, made of the project's current grants and those in `once`.
    pub fn permit(&self, once: &[Grant]) -> Permit {
        for grant in once {
            if let Grant::Write(path) = grant
                && !self.paths.is_in_roots(path)
            {
                create_granted_path(path);
            }
        }
        let mut grants = once.to_vec();
        grants.extend(self.grants.list().into_iter().map(|stored| stored.grant));
        Permit {
            paths: self.paths.clone().with_grants(&grants),
            grants,
            has_own_grants: !once.is_empty(),
            manages_repository: false,
        }
    }

    /// Returns the permit of a program that only reads the workspace, and gets none of the user's grants.
    pub fn read_only_permit(&self) -> Permit {
        Permit {
            paths: self.paths.clone().read_only(),
            grants: Vec::new(),
            has_own_grants: false,
            manages_repository: false,
        }
    }

    /// Updates the list of secret files from what has changed on disk. The first call walks the workspace, so
    /// it may block for a long time.
    pub fn scan_workspace(&self, permit: &Permit, author: Author) {
        for place in permit.paths.granted_for_writing() {
            self.listing.add_root(place);
        }
        if self.backend != SandboxBackend::Off {
            self.stand_ins().refresh(&self.listing, &self.paths, &self.secrets, author);
        }
    }

    /// Returns what the sandbox cannot enforce as of the last [`Self::survey`], each with a reason for the
    /// user.
    pub fn gaps(&self, permit: &Permit) -> Vec<(ProtectionGap, String)> {
        let paths = &permit.paths;
        let mut gaps = Vec::new();
        if let SandboxBackend::Missing { cause } = &self.backend {
            return vec![(
                ProtectionGap::NoSandbox,
                format!("commands would run with all your rights ({cause})"),
            )];
        }
        if self.backend.is_enforced() && self.listing.is_truncated() {
            let limit = MAX_ENTRIES;
            let reason = format!(
                "the workspace holds more than {limit} files, so some secrets and changes would be missed"
            );
            gaps.push((ProtectionGap::UnlistedFiles, reason));
        }
        if self.backend.is_enforced() && !self.backend.protects_inside_roots() {
            let secret_files: Vec<PathBuf> =
                self.stand_ins().files().keys().filter(|path| !paths.is_opened(path)).cloned().collect();
            let closed = paths.hidden().into_iter().filter(|path| path.exists());
            let mut exposed: Vec<PathBuf> =
                closed.chain(secret_files).filter(|path| is_under(path, &paths.roots.write)).collect();
            if paths.shares_tmp() {
                exposed.extend(self.secret_files_in_tmp().iter().cloned());
            }
            if !exposed.is_empty() {
                let reason = format!(
                    "commands could read {} (this system gives hakase no namespaces)",
                    paths.show_some(&exposed)
                );
                gaps.push((ProtectionGap::OpenSecrets, reason));
            }
        }
        if self.backend == SandboxBackend::Seatbelt {
            let is_exposed = |path: &&PathBuf| git::is_in_git_folder(path) && !paths.is_opened(path);
            let exposed: Vec<PathBuf> = self.stand_ins().files().keys().filter(is_exposed).cloned().collect();
            if !exposed.is_empty() {
                let reason = format!(
                    "commands could read the token in {}, which git needs",
                    paths.show_some(&exposed)
                );
                gaps.push((ProtectionGap::OpenSecrets, reason));
            }
        }
        if self.backend.is_enforced() && !self.backend.confines_signals() {
            let reason = "commands could end your other programs (the kernel is older than Linux 6.12, and hakase may not trace them)";
            gaps.push((ProtectionGap::OpenSignals, reason.to_owned()));
        }
        gaps
    }

    /// Records git's hooks and settings before a command. Returns `None` with the sandbox off.
    ///
    /// `open_note` is the note of a command that has become a job and can still write git's files. Its baseline is
    /// shared like that of any other running command.
    pub fn watch_git(&self, permit: &Permit, open_note: Option<&Path>) -> Option<GitWatch> {
        if self.backend == SandboxBackend::Off {
            return None;
        }
        let mut shared = self.git_baseline.lock();
        let in_use = shared.as_ref().filter(|last| Arc::strong_count(last) > 1).cloned();
        let baseline = in_use
            .or_else(|| Some(Arc::new(GitGuard::read(open_note?)?.baseline)))
            .unwrap_or_else(|| Arc::new(Baseline::take(&self.listing, &permit.paths, shared.as_deref())));
        *shared = Some(baseline.clone());
        Some(GitWatch(baseline))
    }

    /// Writes the note that [`GitGuard::enforce`] compares with. The paths that are `read_only` for the
    /// command are not compared.
    pub fn note_git(
        &self,
        watch: &GitWatch,
        permit: &Permit,
        read_only: &[PathBuf],
        note: &Path,
    ) -> io::Result<()> {
        let paths = &permit.paths;
        let is_about_git = |root: &&PathBuf| git::is_in_git_folder(root) || is_under(root, &watch.places());
        let mut exempt: Vec<PathBuf> = paths.named_for_writing().filter(is_about_git).cloned().collect();
        if self.backend.protects_inside_roots() {
            exempt.extend_from_slice(read_only);
        }
        let writable = paths.tracked_roots();
        let closed = paths.hidden().into_iter().filter(|path| is_under(path, &paths.roots.write)).collect();
        let guard = GitGuard { baseline: &*watch.0, writable, closed, exempt, copies: self.copies.clone() };
        fs::write(note, serde_json::to_vec(&guard)?)
    }

    /// Returns a new name in the temporary folder, through which hakase and a command can pass a file.
    pub fn exchange_file(&self) -> io::Result<ExchangeFile> {
        Home::create_private(&self.temp)?;
        Ok(ExchangeFile::within(self.paths.temp().unwrap_or(&self.temp)))
    }

    /// Returns how many of the secret files that the last [`Self::survey`] found are kept from commands. Only a stand-in
    /// can do that for a file which git needs.
    pub fn secret_file_count(&self) -> usize {
        let is_kept = |path: &&PathBuf| self.backend.has_mounts() || !git::is_in_git_folder(path);
        self.stand_ins().files().keys().filter(is_kept).count()
    }

    pub(super) fn stand_ins(&self) -> MutexGuard<'_, StandIns> {
        self.stand_ins.lock()
    }

    fn secret_files_in_tmp(&self) -> &[PathBuf] {
        let find =
            || stand_ins::directly_in(Path::new(TMP), false).into_iter().map(|(path, _)| path).collect();
        self.secret_files_in_tmp.get_or_init(find)
    }
}

/// Creates a path that has been granted for writing, since the kernel can open up only what exists. A name
/// with an extension becomes a file, and any other a folder.
fn create_granted_path(path: &Path) {
    if !path.exists() && links::real(path) == *path {
        let _ = match path.extension().and(path.parent()) {
            Some(folder) => fs::create_dir_all(folder).and_then(|()| fs::File::create_new(path).map(drop)),
            None => fs::create_dir_all(path),
        };
    }
}
