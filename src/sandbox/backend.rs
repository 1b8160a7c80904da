//! Chooses what confines commands on this machine.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use super::{KeeperPool, bubblewrap, own_executable, restrictions};
use crate::config::Environment;
use crate::messages::{SandboxMode, TurnConfig};

/// The `argv[0]` that makes our executable try namespaces, and exit.
const PROBE: &str = "namespace-probe";
/// The first version of Landlock lets no file move to another folder, so it is not used where mounts can be.
pub(super) const ADDS_TO_MOUNTS: u8 = 2;
/// The first version of Landlock that keeps signals inside the sandbox.
pub(super) const GOVERNS_SIGNALS: u8 = 6;
/// The first version of Landlock that governs connections to Unix sockets.
const GOVERNS_SOCKETS: u8 = 9;

#[derive(Clone, Debug, PartialEq)]
pub enum SandboxBackend {
    Off,
    /// Only the audit of command lines, as the user has chosen.
    Paths,
    /// Only the audit, since nothing better can start. No command runs until the user accepts that.
    Missing {
        cause: String,
    },
    /// Our own mounts, Landlock, or both. A version of 0 stands for no Landlock.
    Kernel {
        landlock_abi: u8,
        has_namespaces: bool,
    },
    Bubblewrap {
        program: PathBuf,
    },
}

impl SandboxBackend {
    /// With a warning if it is not what was asked for. The error names the remedy.
    pub async fn choose(
        terms: &TurnConfig,
        workspace: &Path,
        env: &Environment,
        keeper_pool: &KeeperPool,
    ) -> Result<(Self, Option<String>), String> {
        let (mode, abi_limit) = (terms.sandbox.mode, terms.sandbox.landlock_abi.unwrap_or(u8::MAX));
        if !terms.sandbox.allow_network && !cfg!(target_os = "linux") {
            return Err(
                "the network can be closed only on Linux; set sandbox.allow_network to true".to_owned()
            );
        }
        let landlock_abi = restrictions::landlock_abi().min(abi_limit);
        let no_landlock = match abi_limit {
            0 => "sandbox.landlock_abi is 0",
            _ => "the kernel has no Landlock, which needs Linux 5.13 and \"landlock\" in lsm=",
        };
        let kernel = |has_namespaces| Self::Kernel { landlock_abi, has_namespaces };
        let has_namespaces =
            async || terms.sandbox.namespaces && can_use_namespaces(landlock_abi >= ADDS_TO_MOUNTS).await;
        let bubblewrap = async || {
            bubblewrap::find(terms, workspace, env, keeper_pool)
                .await
                .map(|program| Self::Bubblewrap { program })
        };
        let best = async || {
            if has_namespaces().await {
                return kernel(true);
            }
            // A system that withholds namespaces from most programs may grant them to bwrap.
            let wrapped = if terms.sandbox.namespaces {
                bubblewrap().await
            } else {
                Err("sandbox.namespaces is false".to_owned())
            };
            wrapped.unwrap_or_else(|cause| match landlock_abi {
                0 => Self::Missing { cause: format!("{no_landlock}, and {cause}") },
                _ => kernel(false),
            })
        };
        let wanted = match mode {
            SandboxMode::Off => Ok(Self::Off),
            SandboxMode::Paths => Ok(Self::Paths),
            SandboxMode::Auto => Ok(best().await),
            SandboxMode::Landlock if landlock_abi == 0 => Err(no_landlock.to_owned()),
            SandboxMode::Landlock => Ok(kernel(has_namespaces().await)),
            SandboxMode::Bubblewrap => bubblewrap().await,
        };
        let name = mode.name();
        match wanted {
            Ok(backend) => Ok((backend, None)),
            Err(cause) if terms.sandbox.allow_fallback => {
                let backend = best().await;
                let warning =
                    format!("sandbox.mode \"{name}\" cannot start, since {cause}; falling back to {backend}");
                Ok((backend, Some(warning)))
            }
            Err(cause) => Err(format!(
                "sandbox.mode \"{name}\" cannot start, since {cause}. Mend that, choose \"auto\", or set \
                 sandbox.allow_fallback"
            )),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Paths | Self::Missing { .. } => "paths",
            Self::Kernel { landlock_abi: 0, .. } => "namespaces",
            Self::Kernel { .. } => "landlock",
            Self::Bubblewrap { .. } => "bubblewrap",
        }
    }

    /// Whether the kernel keeps commands to their roots.
    pub fn is_enforced(&self) -> bool {
        matches!(self, Self::Kernel { .. } | Self::Bubblewrap { .. })
    }

    /// Whether commands get a file system of their own, in which a place inside the workspace can be closed too.
    pub fn has_mounts(&self) -> bool {
        matches!(self, Self::Kernel { has_namespaces: true, .. } | Self::Bubblewrap { .. })
    }

    pub(super) fn landlock_governs_sockets(&self) -> bool {
        matches!(self, Self::Kernel { landlock_abi: GOVERNS_SOCKETS.., has_namespaces: true })
    }

    /// Whether a command's signals reach only its own processes.
    pub(super) fn confines_signals(&self) -> bool {
        match self {
            Self::Kernel { landlock_abi, .. } => {
                *landlock_abi >= GOVERNS_SIGNALS || restrictions::can_broker()
            }
            Self::Bubblewrap { .. } => true,
            Self::Off | Self::Paths | Self::Missing { .. } => false,
        }
    }

    /// Whether commands can use Unix sockets of their own. Where nothing can judge a connection, they have none.
    pub fn allows_own_sockets(&self) -> bool {
        !self.is_enforced() || self.landlock_governs_sockets() || restrictions::can_broker()
    }
}

impl fmt::Display for SandboxBackend {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Kernel { landlock_abi: abi @ 1.., has_namespaces } => {
                write!(
                    out,
                    "landlock (ABI {abi}) {} namespaces",
                    if *has_namespaces { "with" } else { "without" }
                )
            }
            other => out.write_str(other.name()),
        }
    }
}

/// Only a trial tells: a system may let a namespace be made, and then refuse every mount in it.
async fn can_use_namespaces(has_landlock: bool) -> bool {
    let Ok(executable) = own_executable() else { return false };
    let mut probe = tokio::process::Command::new(executable);
    probe
        .arg0(PROBE)
        .args(has_landlock.then_some("landlock"))
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    // Taking the namespaces down again takes longer than all the rest, so its word counts and not its exit.
    let Some(mut output) = probe.spawn().ok().and_then(|mut probe| probe.stdout.take()) else { return false };
    tokio::io::AsyncReadExt::read_u8(&mut output).await.is_ok()
}

pub fn is_probe() -> bool {
    std::env::args_os().next().is_some_and(|name| name == PROBE)
}

/// Prints a line if namespaces work.
pub fn probe() -> ExitCode {
    let has_landlock = std::env::args_os().len() > 1;
    let told = restrictions::rehearse_namespaces(has_landlock)
        .map(|()| rustix::io::write(rustix::stdio::stdout(), b"\n"));
    if told.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
