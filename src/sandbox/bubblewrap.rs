//! Wraps a program in `bwrap`, which gives it a view of the file system that holds only what it may use.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::paths::is_under;
use super::view::{Mount, View};
use super::{Exit, KeeperPool, ProcessSpec, TerminalOwner};
use crate::config::{Environment, Home, is_withheld_variable};
use crate::messages::TurnConfig;
use crate::messages::text::one_line;

const NAMESPACES: &str = "--unshare-pid --unshare-ipc --unshare-uts --cap-drop ALL";
const DEVICES: &str = "--dev /dev --proc /proc";
const PROBE_LIMIT: Duration = Duration::from_secs(10);

/// Finds a `bwrap` that works on this machine. The error is a clause that can follow "since".
pub async fn find(
    config: &TurnConfig,
    workspace: &Path,
    env: &Environment,
    keeper_pool: &KeeperPool,
) -> Result<PathBuf, String> {
    // bwrap itself runs unconfined, so it must not be a file that a command could have written.
    let is_writable = |path: &PathBuf| {
        let mut roots = config.roots.write.iter().map(PathBuf::as_path).chain([workspace]);
        roots.any(|root| root.parent().is_some() && path.starts_with(root))
    };
    let found =
        env.programs("bwrap").filter(|path| !is_writable(path)).filter_map(|path| path.canonicalize().ok());
    let program = (found.filter(|path| !is_writable(path)))
        .min_by_key(|path| !is_under(path, &["/usr", "/bin", "/nix"]))
        .ok_or("bwrap is not on PATH (install the package bubblewrap)")?;
    let network = (!config.sandbox.allow_network).then_some("--unshare-net");
    let args: Vec<&str> = [NAMESPACES, "--ro-bind / /", DEVICES]
        .iter()
        .flat_map(|words| words.split(' '))
        .chain(network)
        .chain(["/bin/sh", "-c", ":"])
        .collect();
    match tokio::time::timeout(PROBE_LIMIT, keeper_pool.output_of(&program, &args)).await {
        Ok(Ok((Exit::Code(0), _))) => Ok(program),
        Ok(Ok((_, output))) => Err(format!("bwrap fails here ({})", one_line(&output, 200))),
        _ => Err("bwrap does not answer".to_owned()),
    }
}

/// Returns a spec that runs the same program inside `bwrap`, with the mounts of `view`.
///
/// Most installed versions of bwrap cannot mount an overlay, so toolchains are read-only and caches start
/// empty.
pub fn wrap(bwrap: &Path, spec: ProcessSpec, view: &View, has_network: bool) -> io::Result<ProcessSpec> {
    let mut args: Vec<String> = NAMESPACES.split(' ').map(str::to_owned).collect();
    let mut add = |words: &[&dyn AsRef<OsStr>]| {
        args.extend(words.iter().map(|word| word.as_ref().to_string_lossy().into_owned()));
    };
    if !has_network {
        add(&[&"--unshare-net"]);
    }
    for (target, mount) in view.mounts.iter().filter(|(target, _)| !target.starts_with("/proc")) {
        let private = |folder: PathBuf| Home::create_private(&folder).map(|()| folder);
        match mount {
            Mount::ReadOnly(source) | Mount::Cover(source) => add(&[&"--ro-bind", source, target]),
            Mount::Toolchain => add(&[&"--ro-bind", target, target]),
            Mount::Writable(source) if source == target => add(&[&"--bind", source, target]),
            Mount::Writable(source) => add(&[&"--bind", &private(source.clone())?, target]),
            Mount::Cache => add(&[&"--bind", &private(view.home.changes(target))?, target]),
            Mount::Empty => add(&[&"--tmpfs", target]),
            Mount::Link(leads_to) => add(&[&"--symlink", leads_to, target]),
        }
    }
    for word in DEVICES.split(' ') {
        add(&[&word]);
    }
    // The empty folders become read-only. Otherwise a write to a closed folder would seem to work.
    let empty =
        view.mounts.iter().filter(|(_, mount)| **mount == Mount::Empty).map(|(target, _)| target.as_path());
    let root = Some(Path::new("/")).filter(|root| !view.mounts.contains_key(*root));
    for folder in empty.chain(root) {
        add(&[&"--remount-ro", &folder]);
    }

    // A variable such as LD_PRELOAD must not reach bwrap itself, so most are passed as arguments. A secret
    // must not appear in a command line, so it stays in the environment.
    let (env, inner): (Vec<_>, Vec<_>) = spec
        .env
        .into_iter()
        .partition(|(name, value)| !name.starts_with("LD_") && is_withheld_variable(name, value));
    for (name, value) in &inner {
        add(&[&"--setenv", name, value]);
    }
    add(&[&"--chdir", &spec.folder, &"--"]);
    // If bwrap itself held the terminal, a typed Ctrl-C would end the whole sandbox.
    let terminal = spec.terminal.map(|_| TerminalOwner::Child);
    if terminal.is_some() {
        add(&[&"setsid", &"-c"]);
    }
    add(&[&spec.program]);
    args.extend(spec.args);
    // One bwrap stays outside the sandbox, and its child is the first process inside.
    Ok(ProcessSpec {
        program: bwrap.to_owned(),
        args,
        env,
        terminal,
        wrappers: 2,
        mounted: view.real_paths(),
        ..spec
    })
}
