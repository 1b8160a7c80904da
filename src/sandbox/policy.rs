//! One session's sandbox: the same confinement for commands, Python and pip.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use super::cage::{self, Brokered, Cage, Fence};
use super::git_guard::{Baseline, GitGuard};
use super::paths::is_under;
use super::stand_ins::{self, Author, StandIns};
use super::surroundings::Surroundings;
use super::view::{Protections, View};
use super::{Confinement, Grants, Hatch, Job, PrivateHome, Wall, bubblewrap, places};
use crate::config::{Config, Environment, Home, Secrets, is_withheld_variable};
use crate::messages::{Gap, Grant, SandboxTerms, SessionId};
use crate::workspace::{Listing, git};

/// These lead to services that hold the user's credentials, or that would run a program for the asker.
const AGENT_VARIABLES: &[&str] =
    &["SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "GIT_ASKPASS", "SSH_ASKPASS", "TMUX"];

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    AsSet,
    /// For the installer of Python packages.
    Open,
}

pub struct Sandbox {
    /// With no grants.
    pub paths: Confinement,
    pub terms: SandboxTerms,
    pub wall: Wall,
    pub listing: Arc<Listing>,
    pub(super) env: Environment,
    secrets: Secrets,
    grants: Grants,
    temp: PathBuf,
    copies: PathBuf,
    pub(super) private_home: PrivateHome,
    is_home_prepared: OnceLock<()>,
    pub(super) has_told_of_tmp: AtomicBool,
    stand_ins: Mutex<StandIns>,
    /// Commands that overlap share one, or the later would take what the earlier has planted for the user's.
    git_baseline: Mutex<Weak<Baseline>>,
}

/// What one call may reach: the session's roots, and what the user has granted.
pub struct Permit {
    pub paths: Confinement,
    grants: Vec<Grant>,
    has_own_grants: bool,
}

/// Stays with a command until git's files have been compared.
pub struct GitWatch(Arc<Baseline>);

impl Permit {
    pub fn allows(&self, grant: &Grant) -> bool {
        self.grants.contains(grant)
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
        wall: Wall,
        config: &Config,
        env: &Environment,
        home: &Home,
        (session, workspace): (&SessionId, &Path),
    ) -> Self {
        let mut paths =
            Confinement::new(workspace, &config.terms.roots, home.path(), env.user_home()).with_repository();
        let (temp, private_home) =
            (home.temp(session), PrivateHome::of(home, paths.workspace(), wall.has_mounts()));
        if wall != Wall::Off {
            let stores = [places::credential_stores(env), config.key_files.clone()].concat();
            let (wall, env, home, temp) =
                (wall.clone(), env.clone(), private_home.clone(), super::links::real(&temp));
            paths = paths.guarding(&stores, Surroundings { wall, env, home, temp, places: OnceLock::new() });
            // The file tools may come upon these values elsewhere before any command has run.
            let own_files = stand_ins::directly_in(paths.workspace(), false).into_iter();
            let own_files = own_files.filter(|(path, _)| paths.is_secret(path));
            config.secrets.add(own_files.flat_map(|(_, redacted)| stand_ins::unmistakable(redacted.values)));
        }
        if wall == Wall::Paths {
            cage::hide_own_memory();
        }
        Self {
            listing: Arc::new(paths.listing()),
            grants: Grants::of(home, paths.workspace()),
            paths,
            terms: config.terms.sandbox.clone(),
            wall,
            env: env.clone(),
            secrets: config.secrets.clone(),
            temp,
            copies: home.copies(session).join("git"),
            private_home,
            is_home_prepared: OnceLock::new(),
            has_told_of_tmp: AtomicBool::new(false),
            stand_ins: Mutex::default(),
            git_baseline: Mutex::default(),
        }
    }

    /// With the project's grants as they are now, and these for one call.
    pub fn permit(&self, once: &[Grant]) -> Permit {
        let mut grants = once.to_vec();
        grants.extend(self.grants.list().into_iter().map(|stored| stored.grant));
        Permit { paths: self.paths.clone().granting(&grants), grants, has_own_grants: !once.is_empty() }
    }

    /// Finds the secret files among what has changed. The first call walks the workspace, so it may block for long.
    pub fn survey(&self, permit: &Permit, author: Author) {
        for place in permit.paths.granted_for_writing() {
            self.listing.add_root(place);
        }
        if self.wall != Wall::Off {
            self.stand_ins().refresh(&self.listing, &self.paths, &self.secrets, author);
        }
    }

    /// What cannot be enforced, and why in words for the user. It is as of the last survey.
    pub fn gaps(&self, permit: &Permit) -> Vec<(Gap, String)> {
        let (paths, mut gaps) = (&permit.paths, Vec::new());
        if let Wall::Missing { cause } = &self.wall {
            return vec![(Gap::NoSandbox, format!("commands would run with all your rights ({cause})"))];
        }
        if self.wall.is_enforced() && self.listing.is_cut_short() {
            let limit = crate::workspace::MAX_ENTRIES;
            let reason = format!(
                "the workspace holds more than {limit} files, so some secrets and changes would be missed"
            );
            gaps.push((Gap::UnlistedFiles, reason));
        }
        if self.wall.is_enforced() && !self.wall.has_mounts() {
            let secret_files: Vec<PathBuf> =
                self.stand_ins().files().keys().filter(|path| !paths.is_opened(path)).cloned().collect();
            let closed = paths.hidden().into_iter().filter(|path| path.exists());
            let exposed: Vec<PathBuf> =
                closed.chain(secret_files).filter(|path| is_under(path, &paths.roots.write)).collect();
            if !exposed.is_empty() {
                let reason = format!(
                    "commands could read {} (this system gives hakase no namespaces)",
                    paths.show_some(&exposed)
                );
                gaps.push((Gap::OpenSecrets, reason));
            }
        }
        gaps
    }

    /// The job as it is to be started. `read_only` are further places that it must not change.
    pub fn confine(
        &self,
        mut job: Job,
        permit: &Permit,
        network: Network,
        read_only: Vec<PathBuf>,
    ) -> io::Result<Job> {
        let has_network = self.terms.allow_network || network == Network::Open;
        job.cage.closes_network = !has_network;
        if self.wall != Wall::Off {
            Home::create_private(&self.temp)?;
            self.prepare_home(&permit.paths)?;
            let unset = AGENT_VARIABLES.iter().filter(|name| !self.terms.passes(name));
            job.unset.extend(unset.map(|name| (*name).to_owned()));
        }
        job.env.splice(0..0, self.variables(permit));
        match &self.wall {
            Wall::Off | Wall::Paths | Wall::Missing { .. } => Ok(job),
            Wall::Kernel { landlock_abi, has_namespaces: false } => {
                Ok(Job { cage: self.cage_without_mounts(*landlock_abi, &permit.paths, job.cage), ..job })
            }
            Wall::Kernel { landlock_abi, .. } => {
                let view = self.view(&permit.paths, read_only)?;
                let sockets = reachable_sockets(view.writable(), &permit.paths);
                // The first version lets no file move to another folder, and adds nothing to the mounts.
                let fence = (*landlock_abi > 1).then(|| Fence {
                    abi: *landlock_abi,
                    write: view.writable().into_iter().chain(["/dev".into()]).collect(),
                    read: vec!["/".into()],
                    hidden: Vec::new(),
                    sockets: sockets.clone(),
                });
                let brokered = (!self.wall.landlock_governs_sockets()).then(|| Brokered::of_sockets(sockets));
                Ok(Job { cage: Cage { view: Some(view), fence, brokered, ..job.cage }, ..job })
            }
            Wall::Bubblewrap { program } => {
                let view = self.view(&permit.paths, read_only)?;
                let brokered = Some(Brokered::of_sockets(reachable_sockets(view.writable(), &permit.paths)));
                let job = Job { cage: Cage { brokered, ..Cage::default() }, ..job };
                bubblewrap::wrap(program, job, &view, has_network)
            }
        }
    }

    /// Notes what git would run. `None` with the sandbox off.
    pub fn watch_git(&self, permit: &Permit) -> Option<GitWatch> {
        if self.wall == Wall::Off {
            return None;
        }
        let mut shared = self.git_baseline.lock().unwrap_or_else(PoisonError::into_inner);
        let baseline =
            shared.upgrade().unwrap_or_else(|| Arc::new(Baseline::take(&self.listing, &permit.paths)));
        *shared = Arc::downgrade(&baseline);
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
        exempt.extend(read_only.iter().filter(|_| self.wall.has_mounts()).cloned());
        let (writable, closed) = (
            paths.followed(),
            paths.hidden().into_iter().filter(|path| is_under(path, &paths.roots.write)).collect(),
        );
        let guard = GitGuard { baseline: &*watch.0, writable, closed, exempt, copies: self.copies.clone() };
        std::fs::write(note, serde_json::to_vec(&guard)?)
    }

    /// A place in the temporary folder, through which we and a command pass each other a file.
    pub fn hatch(&self) -> io::Result<Hatch> {
        Home::create_private(&self.temp)?;
        Ok(Hatch::within(self.paths.temp().unwrap_or(&self.temp)))
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.env.get(name).is_some()
    }

    /// Whether commands go without this variable, unless it is granted.
    pub fn withholds(&self, name: &str) -> bool {
        let value = self.env.get(name).unwrap_or_default();
        let leads_to_service = AGENT_VARIABLES.contains(&name) && self.wall != Wall::Off;
        (is_withheld_variable(name, value) || self.secrets.occur_in(value) || leads_to_service)
            && !self.terms.passes(name)
    }

    pub fn granted_variables(&self, permit: &Permit) -> Vec<(String, String)> {
        permit
            .variables()
            .filter_map(|name| Some((name.to_owned(), self.env.get(name)?.to_owned())))
            .collect()
    }

    /// As of the last survey.
    pub fn secret_file_count(&self) -> usize {
        self.stand_ins().files().len()
    }

    pub(super) fn stand_ins(&self) -> MutexGuard<'_, StandIns> {
        self.stand_ins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn variables(&self, permit: &Permit) -> Vec<(String, String)> {
        let (paths, mut variables) = (&permit.paths, Vec::new());
        if let Some(home) =
            paths.private_home().filter(|_| !self.wall.has_mounts() || paths.user_home.is_none())
        {
            variables = home.variables(&self.env, paths.user_home.as_deref());
        }
        if let Some(temp) = paths.temp() {
            let temp = if paths.has_private_tmp() { "/tmp".to_owned() } else { temp.display().to_string() };
            let is_runtime_folder_closed =
                self.wall.is_enforced() && self.env.get("XDG_RUNTIME_DIR").is_some();
            variables.extend(is_runtime_folder_closed.then(|| ("XDG_RUNTIME_DIR".to_owned(), temp.clone())));
            variables.push(("TMPDIR".to_owned(), temp));
        }
        variables.extend(self.granted_variables(permit));
        variables
    }

    fn prepare_home(&self, paths: &Confinement) -> io::Result<()> {
        if self.wall.is_enforced() && self.is_home_prepared.get().is_none() {
            self.private_home.prepare(paths.places(), paths.user_home.as_deref())?;
            let _ = self.is_home_prepared.set(());
        }
        Ok(())
    }

    fn view(&self, paths: &Confinement, read_only: Vec<PathBuf>) -> io::Result<View> {
        let named_roots = paths.roots.read.iter().filter(|root| !is_under(root, &paths.listed()));
        let in_roots: Vec<_> = named_roots.flat_map(|root| stand_ins::directly_in(root, false)).collect();
        let stand_ins = self.stand_ins();
        let listed = stand_ins.files().iter().map(|(path, contents)| (path.as_path(), contents.as_slice()));
        let in_roots = in_roots.iter().map(|(path, redacted)| (path.as_path(), redacted.contents.as_slice()));
        View::plan(
            paths,
            &self.private_home,
            &Protections { stand_ins: listed.chain(in_roots).collect(), read_only },
        )
    }

    fn cage_without_mounts(&self, abi: u8, paths: &Confinement, cage: Cage) -> Cage {
        let (places, is_open) = (paths.places(), |path: &&PathBuf| !paths.is_closed(path));
        let mut own: Vec<PathBuf> = paths.roots.write.iter().filter(is_open).cloned().collect();
        own.extend(paths.private_home().map(PrivateHome::path));
        // Other programs' sockets lie in the shared folders.
        let sockets = reachable_sockets(own.clone(), paths);
        let shared = ["/tmp", "/var/tmp"].into_iter().filter(|_| paths.shares_tmp()).chain(["/dev/shm"]);
        let write: Vec<PathBuf> = own.into_iter().chain(shared.map(PathBuf::from)).collect();

        let around =
            places.programs.iter().chain(&places.system).chain(&places.toolchains).chain(&places.caches);
        let read = around
            .chain(places.settings.keys())
            .chain(paths.readable_roots())
            .filter(is_open)
            .cloned()
            .collect();
        let mut hidden = paths.hidden();
        let secret_files =
            self.stand_ins().files().keys().chain(places.stand_ins.keys()).cloned().collect::<Vec<_>>();
        hidden.extend(secret_files.into_iter().filter(|path| !paths.is_opened(path)));
        let brokered = Brokered { sockets: sockets.clone(), replaces_mounts: true, writable: write.clone() };
        Cage { fence: Some(Fence { abi, write, read, hidden, sockets }), brokered: Some(brokered), ..cage }
    }
}

/// Where commands may connect: to what they can make themselves, to the resolver, and to what the user has named.
fn reachable_sockets(writable: Vec<PathBuf>, paths: &Confinement) -> Vec<PathBuf> {
    let resolver = places::RESOLVER_SOCKETS.iter().map(PathBuf::from);
    writable.into_iter().chain(resolver).chain(paths.named_for_reading().cloned()).collect()
}
