//! Chooses the mechanism that confines commands on this machine.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;

use super::{KeeperPool, bubblewrap, own_executable, restrictions, seatbelt};
use crate::config::Environment;
use crate::messages::{SandboxMode, TurnConfig};

/// The `argv[0]` that makes our executable test whether namespaces work, and then exit.
const PROBE: &str = "namespace-probe";
/// The first version of Landlock that is used together with mounts. Version 1 lets no file move to another
/// folder, so mounts alone work better.
pub(super) const MIN_ABI_WITH_MOUNTS: u8 = 2;
/// The first version of Landlock that keeps signals inside the sandbox.
pub(super) const MIN_ABI_FOR_SIGNALS: u8 = 6;
/// The first version of Landlock that governs connections to Unix sockets.
const MIN_ABI_FOR_SOCKETS: u8 = 9;

/// The mechanism that confines a session's commands.
#[derive(Clone, Debug, PartialEq)]
pub enum SandboxBackend {
    /// Commands are not confined.
    Off,
    /// Command lines are only checked for the paths that they name, because the user has chosen that.
    Paths,
    /// Command lines are only checked, because nothing better can start. No command runs until the user
    /// accepts that.
    Missing { cause: String },
    /// The kernel confines commands with our own mounts, Landlock, or both. A `landlock_abi` of 0 means that
    /// Landlock is not used.
    Kernel { landlock_abi: u8, has_namespaces: bool },
    /// Commands run inside this `bwrap`.
    Bubblewrap { program: PathBuf },
    /// Commands run under a profile of Seatbelt, the sandbox of macOS.
    Seatbelt,
}

impl SandboxBackend {
    /// Returns the backend for these settings, with a warning if it is not the one that they ask for. The
    /// error tells the user how to fix the problem.
    pub async fn choose(
        config: &TurnConfig,
        workspace: &Path,
        env: &Environment,
        keeper_pool: &KeeperPool,
        mut probe: NamespaceProbe,
    ) -> Result<(Self, Option<String>), String> {
        let mode = config.sandbox.mode;
        let abi_limit = config.sandbox.landlock_abi.unwrap_or(u8::MAX);
        let is_macos = cfg!(target_os = "macos");
        if is_macos && !config.sandbox.allow_network && mode < SandboxMode::Auto {
            return Err(
                "on macOS only the sandbox can close the network; set sandbox.mode to \"auto\"".to_owned()
            );
        }
        let landlock_abi = restrictions::landlock_abi().min(abi_limit);
        let no_landlock = match abi_limit {
            0 => "sandbox.landlock_abi is 0",
            _ if is_macos => "macOS has no Landlock",
            _ => "the kernel has no Landlock, which needs Linux 5.13 and \"landlock\" in lsm=",
        };
        let kernel = |has_namespaces| Self::Kernel { landlock_abi, has_namespaces };
        let has_namespaces = !is_macos
            && mode >= SandboxMode::Auto
            && config.sandbox.namespaces
            && probe.succeeds(landlock_abi >= MIN_ABI_WITH_MOUNTS).await;
        let bubblewrap = async || {
            bubblewrap::find(config, workspace, env, keeper_pool)
                .await
                .map(|program| Self::Bubblewrap { program })
        };
        let best = async || {
            if has_namespaces {
                return kernel(true);
            } else if is_macos {
                return seatbelt::probe(keeper_pool)
                    .await
                    .map_or_else(|cause| Self::Missing { cause }, |()| Self::Seatbelt);
            }
            // A system that withholds namespaces from most programs may grant them to bwrap.
            let wrapped = if config.sandbox.namespaces {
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
            SandboxMode::Landlock => Ok(kernel(has_namespaces)),
            SandboxMode::Bubblewrap => bubblewrap().await,
        };
        let name = mode.name();
        match wanted {
            Ok(backend) => Ok((backend, None)),
            Err(cause) if config.sandbox.allow_fallback => {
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
            Self::Seatbelt => "seatbelt",
        }
    }

    /// Returns whether the kernel keeps commands inside their roots.
    pub fn is_enforced(&self) -> bool {
        matches!(self, Self::Kernel { .. } | Self::Bubblewrap { .. } | Self::Seatbelt)
    }

    /// Returns whether commands get their own view of the file system.
    pub fn has_mounts(&self) -> bool {
        matches!(self, Self::Kernel { has_namespaces: true, .. } | Self::Bubblewrap { .. })
    }

    /// Returns whether a path inside the workspace can be closed or made read-only.
    pub fn protects_inside_roots(&self) -> bool {
        self.has_mounts() || *self == Self::Seatbelt
    }

    pub(super) fn landlock_governs_sockets(&self) -> bool {
        matches!(self, Self::Kernel { landlock_abi: MIN_ABI_FOR_SOCKETS.., has_namespaces: true })
    }

    /// Returns whether a command's signals can reach only its own processes.
    pub(super) fn confines_signals(&self) -> bool {
        match self {
            Self::Kernel { landlock_abi, .. } => {
                *landlock_abi >= MIN_ABI_FOR_SIGNALS || restrictions::can_broker()
            }
            Self::Bubblewrap { .. } | Self::Seatbelt => true,
            Self::Off | Self::Paths | Self::Missing { .. } => false,
        }
    }

    /// Returns whether commands can use Unix sockets of their own. They cannot if neither Landlock nor the
    /// broker can check where a connection goes.
    pub fn allows_own_sockets(&self) -> bool {
        !self.is_enforced()
            || *self == Self::Seatbelt
            || self.landlock_governs_sockets()
            || restrictions::can_broker()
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

/// A test of namespaces in a child process. Only a real attempt is reliable, because a system may allow a namespace to be
/// created and then refuse every mount in it.
#[derive(Default)]
pub struct NamespaceProbe {
    /// The output of a test that is under way, and whether that test includes Landlock.
    started: Option<(ChildStdout, bool)>,
}

impl NamespaceProbe {
    /// Begins the test that the default settings need, so that it runs while the settings are read. The default probe
    /// begins only when it is asked.
    pub fn start() -> Self {
        if cfg!(target_os = "macos") {
            return Self::default();
        }
        let has_landlock = restrictions::landlock_abi() >= MIN_ABI_WITH_MOUNTS;
        Self { started: Self::spawn(has_landlock).map(|output| (output, has_landlock)) }
    }

    async fn succeeds(&mut self, has_landlock: bool) -> bool {
        let started = self.started.take().filter(|(_, tested)| *tested == has_landlock);
        // Tearing the namespaces down takes longer than all the rest, so we wait for the probe's output and not
        // for its exit.
        match started.map(|(output, _)| output).or_else(|| Self::spawn(has_landlock)) {
            Some(mut output) => output.read_u8().await.is_ok(),
            None => false,
        }
    }

    fn spawn(has_landlock: bool) -> Option<ChildStdout> {
        let mut probe = tokio::process::Command::new(own_executable().ok()?);
        probe
            .arg0(PROBE)
            .args(has_landlock.then_some("landlock"))
            .env_clear()
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        probe.spawn().ok()?.stdout.take()
    }
}

/// Returns whether this process was started as the namespace probe.
pub fn is_probe() -> bool {
    std::env::args_os().next().is_some_and(|name| name == PROBE)
}

/// Runs the namespace probe, which prints a line if namespaces work.
pub fn probe() -> ExitCode {
    let has_landlock = std::env::args_os().len() > 1;
    if restrictions::probe_namespaces(has_landlock).is_err() {
        return ExitCode::FAILURE;
    }
    let _ = rustix::io::write(rustix::stdio::stdout(), b"\n");
    ExitCode::SUCCESS
}
