//! One session's sandbox: the same confinement for commands, Python and pip.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{fs, io};

use super::git_guard::{Baseline, GitGuard};
use super::paths::is_under;
use super::stand_ins::{self, Author, StandIns};
use super::surroundings::Surroundings;
use super::{
    ExchangeFile, Grants, PathPolicy, PrivateHome, SandboxBackend, known_paths, links, restrictions, shell,
};
use crate::config::{Config, Environment, Home, Secrets};
use crate::messages::{Gap, Grant, SandboxConfig, SessionId};
use crate::workspace::{Listing, MAX_ENTRIES, git};

pub struct Sandbox {
    /// With no grants.
    pub paths: PathPolicy,
    pub terms: SandboxConfig,
    pub backend: SandboxBackend,
    pub listing: Arc<Listing>,
    pub(super) env: Environment,
    pub(super) secrets: Secrets,
    grants: Grants,
    pub(super) temp: PathBuf,
    copies: PathBuf,
    pub(super) private_home: PrivateHome,
    /// The files that were in the private home when it was last looked at, each with its stamp. `None` until the
    /// first command has prepared it.
    pub(super) home_files: Mutex<Option<HashSet<(PathBuf, i64)>>>,
    pub(super) has_told_of_tmp: AtomicBool,
    pub(super) has_told_of_stand_ins: AtomicBool,
    stand_ins: Mutex<StandIns>,
    /// Those that were in the shared `/tmp` before the first command. Later ones may be the commands' own.
    secret_files_in_tmp: OnceLock<Vec<PathBuf>>,
    /// Commands that overlap share one, or the later would take what the earlier has planted for the user's.
    git_baseline: Mutex<Option<Arc<Baseline>>>,
}

/// What one call may reach: the session's roots, and what the user has granted.
pub struct Permit {
    pub paths: PathPolicy,
    grants: Vec<Grant>,
    has_own_grants: bool,
}

/// Stays with a command until git's files have been compared.
pub struct GitWatch(Arc<Baseline>);

impl Permit {
    pub fn allows(&self, grant: &Grant) -> bool {
        self.grants.contains(grant)
    }

    /// In a sub-folder, git would otherwise switch the branch and leave the other folders as they were.
    pub fn for_line(self, line: &str) -> Self {
        let top =
            self.paths.rest_of_repository().filter(|_| shell::changes_work_tree(line)).map(Path::to_owned);
        Self { paths: top.iter().fold(self.paths, |paths, top| paths.writing(top)), ..self }
    }

    /// Whether something has been opened for this call in particular.
    pub fn has_own_grants(&self) -> bool {
        self.has_own_grants
    }

    /// Whether the user has let commands change this very place, or a folder that holds it.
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
    /// The hooks and settings, which are read-only for a background job.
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
        let mut paths =
            PathPolicy::new(workspace, &config.terms.roots, home.path(), env.user_home()).with_repository();
        let (temp, private_home) =
            (home.temp(session), PrivateHome::of(home, paths.workspace(), backend.has_mounts()));
        if backend != SandboxBackend::Off {
            let stores = [known_paths::credential_stores(env), config.key_files.clone()].concat();
            let (backend, env, home, temp) =
                (backend.clone(), env.clone(), private_home.clone(), links::real(&temp));
            paths =
                paths.guarding(&stores, Surroundings { backend, env, home, temp, places: OnceLock::new() });
            // The file tools may come upon these values elsewhere before any command has run.
            let own_files = stand_ins::directly_in(paths.workspace(), false).into_iter();
            let own_files = own_files.filter(|(path, _)| paths.is_secret(path));
            config.secrets.add(own_files.flat_map(|(_, redacted)| stand_ins::unmistakable(redacted.values)));
        }
        if backend != SandboxBackend::Off && !backend.is_enforced() {
            restrictions::hide_own_memory();
        }
        Self {
            listing: Arc::new(paths.listing()),
            grants: Grants::of(home, paths.workspace()),
            paths,
            terms: config.terms.sandbox.clone(),
            backend,
            env: env.clone(),
            secrets: config.secrets.clone(),
            temp,
            copies: home.copies(session).join("git"),
            private_home,
            home_files: Mutex::default(),
            has_told_of_tmp: AtomicBool::new(false),
            has_told_of_stand_ins: AtomicBool::new(false),
            stand_ins: Mutex::default(),
            secret_files_in_tmp: OnceLock::new(),
            git_baseline: Mutex::default(),
        }
    }

    /// With the project's grants as they are now, and these for one call.
    pub fn permit(&self, once: &[Grant]) -> Permit {
        let is_outside =
            |grant: &&Grant| matches!(grant, Grant::Write(path) if !self.paths.is_in_roots(path));
        once.iter().filter(is_outside).for_each(make_place_for);
        let mut grants = once.to_vec();
        grants.extend(self.grants.list().into_iter().map(|stored| stored.grant));
        Permit { paths: self.paths.clone().granting(&grants), grants, has_own_grants: !once.is_empty() }
    }

    /// Finds the secret files among what has changed. The first call walks the workspace, so it may block for long.
    pub fn survey(&self, permit: &Permit, author: Author) {
        for place in permit.paths.granted_for_writing() {
            self.listing.add_root(place);
        }
        if self.backend != SandboxBackend::Off {
            self.stand_ins().refresh(&self.listing, &self.paths, &self.secrets, author);
        }
    }

    /// What cannot be enforced, and why in words for the user. It is as of the last survey.
    pub fn gaps(&self, permit: &Permit) -> Vec<(Gap, String)> {
        let (paths, mut gaps) = (&permit.paths, Vec::new());
        if let SandboxBackend::Missing { cause } = &self.backend {
            return vec![(Gap::NoSandbox, format!("commands would run with all your rights ({cause})"))];
        }
        if self.backend.is_enforced() && self.listing.is_cut_short() {
            let limit = MAX_ENTRIES;
            let reason = format!(
                "the workspace holds more than {limit} files, so some secrets and changes would be missed"
            );
            gaps.push((Gap::UnlistedFiles, reason));
        }
        if self.backend.is_enforced() && !self.backend.has_mounts() {
            let secret_files: Vec<PathBuf> =
                self.stand_ins().files().keys().filter(|path| !paths.is_opened(path)).cloned().collect();
            let closed = paths.hidden().into_iter().filter(|path| path.exists());
            let mut exposed: Vec<PathBuf> =
                closed.chain(secret_files).filter(|path| is_under(path, &paths.roots.write)).collect();
            if paths.shares_tmp() {
                exposed.extend(self.secret_files_in_tmp.get_or_init(secret_files_in_tmp).iter().cloned());
            }
            if !exposed.is_empty() {
                let reason = format!(
                    "commands could read {} (this system gives hakase no namespaces)",
                    paths.show_some(&exposed)
                );
                gaps.push((Gap::OpenSecrets, reason));
            }
        }
        if self.backend.is_enforced() && !self.backend.confines_signals() {
            let reason = "commands could end your other programs (the kernel is older than Linux 6.12, and hakase may not trace them)";
            gaps.push((Gap::OpenSignals, reason.to_owned()));
        }
        gaps
    }

    /// Notes what git would run. `None` with the sandbox off.
    pub fn watch_git(&self, permit: &Permit) -> Option<GitWatch> {
        if self.backend == SandboxBackend::Off {
            return None;
        }
        let mut shared = self.git_baseline.lock().unwrap_or_else(PoisonError::into_inner);
        let in_use = shared.as_ref().filter(|last| Arc::strong_count(last) > 1).cloned();
        let baseline = in_use
            .unwrap_or_else(|| Arc::new(Baseline::take(&self.listing, &permit.paths, shared.as_deref())));
        *shared = Some(baseline.clone());
        Some(GitWatch(baseline))
    }

    /// Stores the note that [`GitGuard::enforce`] compares with. What is `read_only` for the job is not compared.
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
        exempt.extend(read_only.iter().filter(|_| self.backend.has_mounts()).cloned());
        let (writable, closed) = (
            paths.followed(),
            paths.hidden().into_iter().filter(|path| is_under(path, &paths.roots.write)).collect(),
        );
        let guard = GitGuard { baseline: &*watch.0, writable, closed, exempt, copies: self.copies.clone() };
        fs::write(note, serde_json::to_vec(&guard)?)
    }

    /// A place in the temporary folder, through which we and a command pass each other a file.
    pub fn hatch(&self) -> io::Result<ExchangeFile> {
        Home::create_private(&self.temp)?;
        Ok(ExchangeFile::within(self.paths.temp().unwrap_or(&self.temp)))
    }

    /// As of the last survey.
    pub fn secret_file_count(&self) -> usize {
        self.stand_ins().files().len()
    }

    pub(super) fn stand_ins(&self) -> MutexGuard<'_, StandIns> {
        self.stand_ins.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn secret_files_in_tmp() -> Vec<PathBuf> {
    stand_ins::directly_in(Path::new("/tmp"), false).into_iter().map(|(path, _)| path).collect()
}

/// The kernel can open only what exists. A name with an ending is taken for a file's.
fn make_place_for(grant: &Grant) {
    let Grant::Write(path) = grant else { return };
    if !path.exists() && links::real(path) == *path {
        let _ = match path.extension().and(path.parent()) {
            Some(folder) => fs::create_dir_all(folder).and_then(|()| fs::File::create_new(path).map(drop)),
            None => fs::create_dir_all(path),
        };
    }
}
