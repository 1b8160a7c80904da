//! Adds confinement to a [`ProcessSpec`]: its variables, its mounts, and the rules for Landlock and the
//! broker.

use std::io;
use std::path::{Path, PathBuf};

use super::backend::{MIN_ABI_FOR_SIGNALS, MIN_ABI_WITH_MOUNTS};
use super::paths::is_under;
use super::restrictions::{Brokered, KernelRestrictions, LandlockRules};
use super::seatbelt::{self, Profile};
use super::shared_repository::{NO_UPKEEP, SharedRepository};
use super::view::{Protections, View};
use super::{
    PathPolicy, Permit, PrivateHome, ProcessSpec, Sandbox, SandboxBackend, bubblewrap, known_paths, stand_ins,
};
use crate::config::{Home, is_withheld_variable};
use crate::workspace::git;

/// These variables point to services that hold the user's credentials, or that run programs on request.
const AGENT_VARIABLES: &[&str] =
    &["SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "GIT_ASKPASS", "SSH_ASKPASS", "TMUX"];

/// Whether a program may use the network.
#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    /// The setting `sandbox.allow_network` decides.
    AsSet,
    /// The network is open whatever the settings say. The installer of Python packages needs this.
    Open,
}

impl Sandbox {
    /// Returns the spec with this sandbox's confinement added, ready to start. `read_only` lists further
    /// paths that the program must not change.
    pub fn confine(
        &self,
        mut spec: ProcessSpec,
        permit: &Permit,
        network: Network,
        read_only: Vec<PathBuf>,
    ) -> io::Result<ProcessSpec> {
        let has_network = self.config.allow_network || network == Network::Open;
        spec.restrictions.closes_network = !has_network;
        if self.backend != SandboxBackend::Off {
            Home::create_private(&self.temp)?;
            self.prepare_home(&permit.paths)?;
            // The askpass variables stay, since the keeper has replaced their values. Without them, git would
            // fall back on `core.askPass`.
            let unset = AGENT_VARIABLES
                .iter()
                .filter(|name| !self.config.passes(name) && !name.ends_with("_ASKPASS"));
            spec.unset.extend(unset.map(|name| (*name).to_owned()));
        }
        spec.env.splice(0..0, self.variables(permit));
        match &self.backend {
            SandboxBackend::Off | SandboxBackend::Paths | SandboxBackend::Missing { .. } => Ok(spec),
            SandboxBackend::Kernel { landlock_abi, has_namespaces: false } => Ok(ProcessSpec {
                restrictions: self.restrictions_without_mounts(
                    *landlock_abi,
                    &permit.paths,
                    spec.restrictions,
                ),
                ..spec
            }),
            SandboxBackend::Kernel { landlock_abi, .. } => {
                let view = self.view(permit, read_only)?;
                let brokered = Brokered::of_sockets(view.writable(), opened_sockets(&permit.paths));
                let landlock_rules = (*landlock_abi >= MIN_ABI_WITH_MOUNTS).then(|| LandlockRules {
                    abi: *landlock_abi,
                    write: view.writable().into_iter().chain(["/dev".into()]).collect(),
                    read: vec!["/".into()],
                    hidden: Vec::new(),
                    sockets: brokered.all_sockets(),
                });
                let brokered = Brokered { checks_signals: *landlock_abi < MIN_ABI_FOR_SIGNALS, ..brokered };
                let brokered = (!self.backend.landlock_governs_sockets()).then_some(brokered);
                Ok(ProcessSpec {
                    mounted: view.real_paths(),
                    restrictions: KernelRestrictions {
                        view: Some(view),
                        landlock_rules,
                        brokered,
                        ..spec.restrictions
                    },
                    ..spec
                })
            }
            SandboxBackend::Bubblewrap { program } => {
                let view = self.view(permit, read_only)?;
                let brokered = Some(Brokered::of_sockets(view.writable(), opened_sockets(&permit.paths)));
                let spec = ProcessSpec {
                    restrictions: KernelRestrictions { brokered, ..KernelRestrictions::default() },
                    ..spec
                };
                bubblewrap::wrap(program, spec, &view, has_network)
            }
            SandboxBackend::Seatbelt => {
                let paths = &permit.paths;
                let mut profile =
                    Profile::of(&self.view(permit, read_only)?, paths, opened_sockets(paths), has_network);
                profile.close(self.made_by_mktemp.get_or_init(|| seatbelt::made_by_mktemp(&self.env)));
                Ok(profile.wrap(ProcessSpec { restrictions: KernelRestrictions::default(), ..spec }))
            }
        }
    }

    /// Returns the value that a variable has in the user's environment.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name)
    }

    /// Returns whether this variable is kept from commands unless the user grants it.
    pub fn withholds(&self, name: &str) -> bool {
        let value = self.env.get(name).unwrap_or_default();
        let leads_to_service = AGENT_VARIABLES.contains(&name) && self.backend != SandboxBackend::Off;
        (is_withheld_variable(name, value) || self.secrets.occur_in(value) || leads_to_service)
            && !self.config.passes(name)
    }

    /// Returns the names and values of the variables that the permit grants.
    pub fn granted_variables(&self, permit: &Permit) -> Vec<(String, String)> {
        permit
            .variables()
            .filter_map(|name| Some((name.to_owned(), self.env.get(name)?.to_owned())))
            .collect()
    }

    /// Links the roots into the private home. Before the first command, it also fills that home and notes
    /// which files are in it.
    fn prepare_home(&self, paths: &PathPolicy) -> io::Result<()> {
        let mut home_files = self.home_files.lock();
        if let Some((home, user_home)) = paths.private_home().zip(paths.user_home.as_deref()) {
            let roots = paths.named_for_reading().chain(paths.named_for_writing());
            let is_mounted_workspace = |root: &Path| self.backend.has_mounts() && root == paths.workspace();
            let roots: Vec<_> =
                roots.filter(|root| !root.starts_with(&paths.home) && !is_mounted_workspace(root)).collect();
            home.link_roots(&roots, user_home);
        }
        if self.backend.is_enforced() && home_files.is_none() {
            let known = paths.known_paths();
            let user_home = paths.user_home.as_deref();
            self.private_home.prepare(known, user_home)?;
            let files = user_home.map(|seen| self.private_home.own_files(known, seen)).unwrap_or_default();
            *home_files = Some(files.into_iter().map(|(path, status)| (path, status.stamp)).collect());
        }
        Ok(())
    }

    /// Plans the mounts for one command.
    fn view(&self, permit: &Permit, mut read_only: Vec<PathBuf>) -> io::Result<View> {
        let paths = &permit.paths;
        let shared = self.shared_repository(permit);
        read_only.extend(shared.read_only);
        let named_roots = paths.roots.read.iter().filter(|root| !is_under(root, &paths.listed()));
        let in_roots: Vec<_> = named_roots.flat_map(|root| stand_ins::directly_in(root, false)).collect();
        let stand_ins = self.stand_ins();
        // Without mounts a file can only be closed, and git cannot work with one of its own files closed.
        let has_mounts = self.backend.has_mounts();
        let exclude_files = if has_mounts { stand_ins.exclude_files() } else { Default::default() };
        let listed = stand_ins
            .files()
            .iter()
            .filter(|(path, _)| has_mounts || !git::is_in_git_folder(path))
            .chain(&exclude_files)
            .map(|(path, contents)| (path.as_path(), contents.as_slice()));
        let in_roots = in_roots.iter().map(|(path, redacted)| (path.as_path(), redacted.contents.as_slice()));
        let protections = Protections {
            stand_ins: listed.chain(in_roots).collect(),
            read_only,
            writable: shared.writable,
            origin: self.worktree.as_ref().map(|worktree| worktree.origin.as_path()),
        };
        View::plan(paths, &self.private_home, &protections)
    }

    /// Returns what keeps a command in a worktree away from the user's own branches, apart from what the user has
    /// granted.
    fn shared_repository(&self, permit: &Permit) -> SharedRepository {
        let Some((worktree, repository)) = self.worktree.as_ref().zip(permit.paths.repository.as_ref())
        else {
            return SharedRepository::default();
        };
        if permit.manages_repository || permit.paths.is_read_only {
            return SharedRepository::default();
        }
        let mut shared = SharedRepository::of(worktree, &repository.common);
        shared.read_only.retain(|place| !permit.opens_for_writing(place));
        shared
    }

    /// Returns the restrictions for a system without namespaces, where Landlock and the broker do all the
    /// work.
    fn restrictions_without_mounts(
        &self,
        abi: u8,
        paths: &PathPolicy,
        restrictions: KernelRestrictions,
    ) -> KernelRestrictions {
        let known = paths.known_paths();
        let is_open = |path: &&PathBuf| !paths.is_closed(path);
        let mut own: Vec<PathBuf> = paths.roots.write.iter().filter(is_open).cloned().collect();
        own.extend(paths.private_home().map(PrivateHome::path));
        // The shared folders are left out here, because other programs keep their sockets in them.
        let brokered = Brokered::of_sockets(own.clone(), opened_sockets(paths));
        let shared = ["/tmp", "/var/tmp"].into_iter().filter(|_| paths.shares_tmp()).chain(["/dev/shm"]);
        let write: Vec<PathBuf> = own.into_iter().chain(shared.map(PathBuf::from)).collect();

        let outside_roots =
            known.programs.iter().chain(&known.system).chain(&known.toolchains).chain(&known.caches);
        let read = outside_roots
            .chain(known.settings.keys())
            .chain(paths.readable_roots())
            .filter(is_open)
            .cloned()
            .collect();
        let mut hidden = paths.hidden();
        let secret_files =
            self.stand_ins().files().keys().chain(known.stand_ins.keys()).cloned().collect::<Vec<_>>();
        hidden.extend(secret_files.into_iter().filter(|path| !paths.is_opened(path)));
        let sockets = brokered.all_sockets();
        let brokered = Brokered {
            checks_signals: abi < MIN_ABI_FOR_SIGNALS,
            replaces_mounts: true,
            writable: write.clone(),
            ..brokered
        };
        KernelRestrictions {
            landlock_rules: Some(LandlockRules { abi, write, read, hidden, sockets }),
            brokered: Some(brokered),
            ..restrictions
        }
    }

    /// Returns the variables that the sandbox sets for a command.
    fn variables(&self, permit: &Permit) -> Vec<(String, String)> {
        let paths = &permit.paths;
        let mut variables = Vec::new();
        if let Some(home) =
            paths.private_home().filter(|_| !self.backend.has_mounts() || paths.user_home.is_none())
        {
            variables = home.variables(&self.env, paths.user_home.as_deref());
        }
        if let Some(temp) = paths.temp() {
            let temp = if paths.has_private_tmp() { "/tmp".to_owned() } else { temp.display().to_string() };
            let is_runtime_folder_closed =
                self.backend.is_enforced() && self.env.get("XDG_RUNTIME_DIR").is_some();
            if is_runtime_folder_closed {
                variables.push(("XDG_RUNTIME_DIR".to_owned(), temp.clone()));
            }
            if self.backend == SandboxBackend::Seatbelt {
                // Apple's git, cc and python3 keep a cache of which programs to run. The user's own must not be writable.
                variables.push(("xcrun_db".to_owned(), format!("{temp}/xcrun_db")));
                // zsh would otherwise keep its here-documents in /tmp, which is closed.
                variables.push(("TMPPREFIX".to_owned(), format!("{temp}/zsh")));
            }
            variables.push(("TMPDIR".to_owned(), temp));
        }
        if self.worktree.is_some() {
            variables.push((NO_UPKEEP.0.to_owned(), NO_UPKEEP.1.to_owned()));
        }
        variables.extend(self.granted_variables(permit));
        variables
    }
}

/// Returns the places outside their own folders where commands may connect to a socket: the system's
/// resolver, and the roots that the user has named.
fn opened_sockets(paths: &PathPolicy) -> Vec<PathBuf> {
    known_paths::RESOLVER_SOCKETS
        .iter()
        .map(PathBuf::from)
        .chain(paths.named_for_reading().cloned())
        .collect()
}
