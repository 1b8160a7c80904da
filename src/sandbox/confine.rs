//! Turns a job into one that is confined: its variables, its mounts, and the rules for Landlock and the broker.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use super::backend::{ADDS_TO_MOUNTS, GOVERNS_SIGNALS};
use super::paths::is_under;
use super::restrictions::{Brokered, KernelRestrictions, LandlockRules};
use super::view::{Protections, View};
use super::{
    PathPolicy, Permit, PrivateHome, ProcessSpec, Sandbox, SandboxBackend, bubblewrap, known_paths, stand_ins,
};
use crate::config::{Home, is_withheld_variable};

/// These lead to services that hold the user's credentials, or that would run a program for the asker.
const AGENT_VARIABLES: &[&str] =
    &["SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "GIT_ASKPASS", "SSH_ASKPASS", "TMUX"];

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    AsSet,
    /// For the installer of Python packages.
    Open,
}

impl Sandbox {
    /// The job as it is to be started. `read_only` are further places that it must not change.
    pub fn confine(
        &self,
        mut job: ProcessSpec,
        permit: &Permit,
        network: Network,
        read_only: Vec<PathBuf>,
    ) -> io::Result<ProcessSpec> {
        let has_network = self.terms.allow_network || network == Network::Open;
        job.restrictions.closes_network = !has_network;
        if self.backend != SandboxBackend::Off {
            Home::create_private(&self.temp)?;
            self.prepare_home(&permit.paths)?;
            // The keeper has replaced the askpass variables. Without them, git would fall back on `core.askPass`.
            let unset =
                AGENT_VARIABLES.iter().filter(|name| !self.terms.passes(name) && !name.ends_with("_ASKPASS"));
            job.unset.extend(unset.map(|name| (*name).to_owned()));
        }
        job.env.splice(0..0, self.variables(permit));
        match &self.backend {
            SandboxBackend::Off | SandboxBackend::Paths | SandboxBackend::Missing { .. } => Ok(job),
            SandboxBackend::Kernel { landlock_abi, has_namespaces: false } => Ok(ProcessSpec {
                restrictions: self.cage_without_mounts(*landlock_abi, &permit.paths, job.restrictions),
                ..job
            }),
            SandboxBackend::Kernel { landlock_abi, .. } => {
                let view = self.view(&permit.paths, read_only)?;
                let brokered = Brokered::of_sockets(view.writable(), opened_sockets(&permit.paths));
                let fence = (*landlock_abi >= ADDS_TO_MOUNTS).then(|| LandlockRules {
                    abi: *landlock_abi,
                    write: view.writable().into_iter().chain(["/dev".into()]).collect(),
                    read: vec!["/".into()],
                    hidden: Vec::new(),
                    sockets: brokered.all_sockets(),
                });
                let brokered = Brokered { checks_signals: *landlock_abi < GOVERNS_SIGNALS, ..brokered };
                let brokered = (!self.backend.landlock_governs_sockets()).then_some(brokered);
                Ok(ProcessSpec {
                    restrictions: KernelRestrictions {
                        view: Some(view),
                        fence,
                        brokered,
                        ..job.restrictions
                    },
                    ..job
                })
            }
            SandboxBackend::Bubblewrap { program } => {
                let view = self.view(&permit.paths, read_only)?;
                let brokered = Some(Brokered::of_sockets(view.writable(), opened_sockets(&permit.paths)));
                let job = ProcessSpec {
                    restrictions: KernelRestrictions { brokered, ..KernelRestrictions::default() },
                    ..job
                };
                bubblewrap::wrap(program, job, &view, has_network)
            }
        }
    }

    /// As the user has set it.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name)
    }

    /// Whether commands go without this variable, unless it is granted.
    pub fn withholds(&self, name: &str) -> bool {
        let value = self.env.get(name).unwrap_or_default();
        let leads_to_service = AGENT_VARIABLES.contains(&name) && self.backend != SandboxBackend::Off;
        (is_withheld_variable(name, value) || self.secrets.occur_in(value) || leads_to_service)
            && !self.terms.passes(name)
    }

    pub fn granted_variables(&self, permit: &Permit) -> Vec<(String, String)> {
        permit
            .variables()
            .filter_map(|name| Some((name.to_owned(), self.env.get(name)?.to_owned())))
            .collect()
    }

    fn prepare_home(&self, paths: &PathPolicy) -> io::Result<()> {
        let mut known = self.home_files.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((home, user_home)) = paths.private_home().zip(paths.user_home.as_deref()) {
            let roots = paths.named_for_reading().chain(paths.named_for_writing());
            let is_mounted_workspace = |root: &Path| self.backend.has_mounts() && root == paths.workspace();
            let roots: Vec<_> =
                roots.filter(|root| !root.starts_with(&paths.home) && !is_mounted_workspace(root)).collect();
            home.link_roots(&roots, user_home);
        }
        if self.backend.is_enforced() && known.is_none() {
            let (places, user_home) = (paths.places(), paths.user_home.as_deref());
            self.private_home.prepare(places, user_home)?;
            let files = user_home.map(|seen| self.private_home.own_files(places, seen)).unwrap_or_default();
            *known = Some(files.into_iter().map(|(path, status)| (path, status.stamp)).collect());
        }
        Ok(())
    }

    fn view(&self, paths: &PathPolicy, read_only: Vec<PathBuf>) -> io::Result<View> {
        let named_roots = paths.roots.read.iter().filter(|root| !is_under(root, &paths.listed()));
        let in_roots: Vec<_> = named_roots.flat_map(|root| stand_ins::directly_in(root, false)).collect();
        let stand_ins = self.stand_ins();
        let exclude_files = stand_ins.exclude_files();
        let listed = stand_ins
            .files()
            .iter()
            .chain(&exclude_files)
            .map(|(path, contents)| (path.as_path(), contents.as_slice()));
        let in_roots = in_roots.iter().map(|(path, redacted)| (path.as_path(), redacted.contents.as_slice()));
        View::plan(
            paths,
            &self.private_home,
            &Protections { stand_ins: listed.chain(in_roots).collect(), read_only },
        )
    }

    fn cage_without_mounts(
        &self,
        abi: u8,
        paths: &PathPolicy,
        restrictions: KernelRestrictions,
    ) -> KernelRestrictions {
        let (places, is_open) = (paths.places(), |path: &&PathBuf| !paths.is_closed(path));
        let mut own: Vec<PathBuf> = paths.roots.write.iter().filter(is_open).cloned().collect();
        own.extend(paths.private_home().map(PrivateHome::path));
        // Other programs' sockets lie in the shared folders.
        let brokered = Brokered::of_sockets(own.clone(), opened_sockets(paths));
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
        let sockets = brokered.all_sockets();
        let brokered = Brokered {
            checks_signals: abi < GOVERNS_SIGNALS,
            replaces_mounts: true,
            writable: write.clone(),
            ..brokered
        };
        KernelRestrictions {
            fence: Some(LandlockRules { abi, write, read, hidden, sockets }),
            brokered: Some(brokered),
            ..restrictions
        }
    }

    fn variables(&self, permit: &Permit) -> Vec<(String, String)> {
        let (paths, mut variables) = (&permit.paths, Vec::new());
        if let Some(home) =
            paths.private_home().filter(|_| !self.backend.has_mounts() || paths.user_home.is_none())
        {
            variables = home.variables(&self.env, paths.user_home.as_deref());
        }
        if let Some(temp) = paths.temp() {
            let temp = if paths.has_private_tmp() { "/tmp".to_owned() } else { temp.display().to_string() };
            let is_runtime_folder_closed =
                self.backend.is_enforced() && self.env.get("XDG_RUNTIME_DIR").is_some();
            variables.extend(is_runtime_folder_closed.then(|| ("XDG_RUNTIME_DIR".to_owned(), temp.clone())));
            variables.push(("TMPDIR".to_owned(), temp));
        }
        variables.extend(self.granted_variables(permit));
        variables
    }
}

/// Where commands may connect besides their own folders: to the resolver, and to what the user has named.
fn opened_sockets(paths: &PathPolicy) -> Vec<PathBuf> {
    known_paths::RESOLVER_SOCKETS
        .iter()
        .map(PathBuf::from)
        .chain(paths.named_for_reading().cloned())
        .collect()
}
