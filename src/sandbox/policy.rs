//! One session's sandbox: the same confinement for commands, Python and pip.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::cage::{self, Cage, Fence};
use super::places::{self, Outside};
use super::{Confinement, Hatch, Job, Refusal, Wall, audit, bubblewrap, denial, write_privately};
use crate::config::{Config, Environment, Home};
use crate::messages::{SandboxTerms, SessionId};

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
    pub paths: Confinement,
    pub terms: SandboxTerms,
    pub wall: Wall,
    env: Environment,
    temp: PathBuf,
    /// Looked up for the first command, since many runs have none.
    outside: OnceLock<Outside>,
    fence: OnceLock<Fence>,
}

impl Sandbox {
    pub fn new(
        wall: Wall,
        config: &Config,
        env: &Environment,
        home: &Home,
        (session, workspace): (&SessionId, &Path),
    ) -> Self {
        let mut paths = Confinement::new(workspace, &config.terms.roots, home.path(), env.user_home());
        let temp = home.temp(session);
        if wall != Wall::Off {
            let stores = [places::credential_stores(env), config.key_files.clone()].concat();
            paths = paths.guarding(&stores, &temp);
        }
        if wall == Wall::Paths {
            cage::hide_own_memory();
        }
        Self {
            paths,
            terms: config.terms.sandbox.clone(),
            wall,
            env: env.clone(),
            temp,
            outside: OnceLock::new(),
            fence: OnceLock::new(),
        }
    }

    /// The job as it is to be started.
    pub fn confine(&self, mut job: Job, network: Network) -> io::Result<Job> {
        let has_network = self.terms.allow_network || network == Network::Open;
        if let Some(temp) = self.paths.temp() {
            Home::create_private(temp)?;
            job.env.insert(0, ("TMPDIR".to_owned(), temp.display().to_string()));
            let unset = AGENT_VARIABLES.iter().filter(|name| !self.terms.passes(name));
            job.unset.extend(unset.map(|name| (*name).to_owned()));
            if let Some((original, text)) = places::npm_settings_with_tokens(&self.env)
                && self.wall.is_enforced()
                && self.paths.is_closed(&original)
            {
                let copy = temp.join(".npmrc");
                write_privately(&copy, text.as_bytes())?;
                job.env.insert(0, ("NPM_CONFIG_USERCONFIG".to_owned(), copy.display().to_string()));
            }
        }
        // matplotlib complains on every import if it cannot write to the folder of its settings.
        let charts = self
            .wall
            .is_enforced()
            .then(|| self.outside().caches.iter().find(|cache| cache.ends_with("matplotlib")));
        if let Some(cache) = charts.flatten() {
            job.env.insert(0, ("MPLCONFIGDIR".to_owned(), cache.display().to_string()));
        }
        let fence = match &self.wall {
            Wall::Off | Wall::Paths => None,
            Wall::Landlock { abi } => Some(self.fence.get_or_init(|| self.make_fence(*abi)).clone()),
            Wall::Bubblewrap { program } => {
                return Ok(bubblewrap::wrap(program, job, &self.paths, self.outside(), has_network));
            }
        };
        Ok(Job { cage: Cage { fence, closes_network: !has_network }, ..job })
    }

    /// Refuses a command line that names a place which is not open.
    pub fn audit(&self, line: &str, folder: &Path) -> Result<(), Refusal> {
        if self.wall == Wall::Off {
            return Ok(());
        }

        audit::check(line, folder, &self.paths, self.outside())
    }

    /// If this output looks like the sandbox's doing: why, and what would allow it.
    pub fn explain(&self, output: &str) -> String {
        denial::explain(output, &self.wall, self.terms.allow_network)
    }

    /// A place in the temporary folder, through which we and a command pass each other a file.
    pub fn hatch(&self) -> io::Result<Hatch> {
        Home::create_private(&self.temp)?;
        Ok(Hatch::within(&self.temp))
    }

    fn make_fence(&self, abi: u8) -> Fence {
        let (roots, hidden) = (&self.paths.roots, self.paths.hidden());
        let is_open = |path: &&PathBuf| !self.paths.is_closed(path);
        // A rule for such a root would uncover what is hidden in it. It can be read like any other folder.
        let holds_hidden = |root: &&PathBuf| hidden.iter().any(|path| path.starts_with(root));
        Fence {
            abi,
            write: roots.write.iter().chain(&self.outside().caches).filter(is_open).cloned().collect(),
            read: roots.read.iter().filter(is_open).filter(|root| !holds_hidden(root)).cloned().collect(),
            hidden,
        }
    }

    fn outside(&self) -> &Outside {
        self.outside.get_or_init(|| Outside::prepare(&self.env))
    }
}
