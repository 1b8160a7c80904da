//! Chooses what confines commands on this machine.

use std::fmt;
use std::path::{Path, PathBuf};

use super::{Keepers, bubblewrap, cage};
use crate::config::Environment;
use crate::messages::{SandboxMode, Terms};

#[derive(Clone, Debug, PartialEq)]
pub enum Wall {
    Off,
    /// Only the audit of command lines.
    Paths,
    Landlock {
        abi: u8,
    },
    Bubblewrap {
        program: PathBuf,
    },
}

impl Wall {
    /// With a warning if it is not what was asked for. The error names the remedy.
    pub async fn choose(
        terms: &Terms,
        workspace: &Path,
        env: &Environment,
        keepers: &Keepers,
    ) -> Result<(Self, Option<String>), String> {
        let (mode, abi_limit) = (terms.sandbox.mode, terms.sandbox.landlock_abi.unwrap_or(u8::MAX));
        if !terms.sandbox.allow_network && !cfg!(target_os = "linux") {
            return Err(
                "the network can be closed only on Linux; set sandbox.allow_network to true".to_owned()
            );
        }
        let landlock = match cage::landlock_abi().min(abi_limit) {
            0 if abi_limit == 0 => Err("sandbox.landlock_abi is 0".to_owned()),
            0 => {
                Err("the kernel has no Landlock, which needs Linux 5.13 and \"landlock\" in lsm=".to_owned())
            }
            abi => Ok(Self::Landlock { abi }),
        };
        let bubblewrap = async || {
            bubblewrap::find(terms, workspace, env, keepers).await.map(|program| Self::Bubblewrap { program })
        };
        let best = async || match landlock.clone() {
            // The first version lets no file move to another folder, which compilers do.
            Ok(first @ Self::Landlock { abi: 1 }) => Ok(bubblewrap().await.unwrap_or(first)),
            Ok(wall) => Ok(wall),
            Err(first) => bubblewrap().await.map_err(|second| format!("{first}, and {second}")),
        };
        let wanted = match mode {
            SandboxMode::Off => Ok(Self::Off),
            SandboxMode::Paths => Ok(Self::Paths),
            SandboxMode::Auto => best().await,
            SandboxMode::Landlock => landlock.clone(),
            SandboxMode::Bubblewrap => bubblewrap().await,
        };
        let name = mode.name();
        match wanted {
            Ok(wall) => Ok((wall, None)),
            Err(cause) if mode == SandboxMode::Auto => {
                let warning = format!(
                    "commands run with your rights, since {cause}. Setting sandbox.mode to \"paths\" accepts this"
                );
                Ok((Self::Paths, Some(warning)))
            }
            Err(cause) if terms.sandbox.allow_fallback => {
                let wall = best().await.unwrap_or(Self::Paths);
                let warning =
                    format!("sandbox.mode \"{name}\" cannot start, since {cause}; falling back to {wall}");
                Ok((wall, Some(warning)))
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
            Self::Paths => "paths",
            Self::Landlock { .. } => "landlock",
            Self::Bubblewrap { .. } => "bubblewrap",
        }
    }

    /// Whether the kernel keeps commands to their roots.
    pub fn is_enforced(&self) -> bool {
        matches!(self, Self::Landlock { .. } | Self::Bubblewrap { .. })
    }
}

impl fmt::Display for Wall {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Landlock { abi } => write!(out, "{} (ABI {abi})", self.name()),
            other => out.write_str(other.name()),
        }
    }
}
