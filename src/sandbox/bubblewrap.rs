//! Wraps a job in `bwrap`, which gives it a view of the machine that holds only what it may use.

use std::cell::LazyCell;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use memchr::memmem;

use super::paths::is_under;
use super::places::Outside;
use super::secret_files::is_environment_file;
use super::{Confinement, Exit, Job, Keepers, read_plainly};
use crate::config::{Environment, is_secret_variable};
use crate::messages::Terms;
use crate::messages::text::one_line;

const FRAME: &str =
    "--ro-bind / / --dev /dev --proc /proc --unshare-pid --unshare-ipc --unshare-uts --cap-drop ALL";
/// The rest of `/run` holds the sockets of services that would act for a command: Docker, D-Bus, ssh-agent.
const KEPT_IN_RUN: &[&str] =
    &["/run/systemd/resolve", "/run/NetworkManager/resolv.conf", "/run/resolvconf", "/run/current-system"];
const PROBE_LIMIT: Duration = Duration::from_secs(10);
/// How deep in the workspace, and among how many names, `.env` files are looked for.
const MASK_DEPTH: usize = 3;
const MAX_NAMES: usize = 20_000;
const MAX_INDEX_BYTES: u64 = 64 << 20;

/// A `bwrap` that works here. The error completes "since …".
pub async fn find(
    terms: &Terms,
    workspace: &Path,
    env: &Environment,
    keepers: &Keepers,
) -> Result<PathBuf, String> {
    // It runs unconfined, so it must not be one that a command could have written.
    let is_open = |path: &PathBuf| {
        let mut roots = terms.roots.write.iter().map(PathBuf::as_path).chain([workspace]);
        roots.any(|root| root.parent().is_some() && path.starts_with(root))
    };
    let found =
        env.programs("bwrap").filter(|path| !is_open(path)).filter_map(|path| path.canonicalize().ok());
    let program = (found.filter(|path| !is_open(path)))
        .min_by_key(|path| !is_under(path, &["/usr", "/bin", "/nix"]))
        .ok_or("bwrap is not on PATH (install the package bubblewrap)")?;
    let network = (!terms.sandbox.allow_network).then_some("--unshare-net");
    let args: Vec<&str> = FRAME.split(' ').chain(network).chain(["/bin/sh", "-c", ":"]).collect();
    match tokio::time::timeout(PROBE_LIMIT, keepers.output_of(&program, &args)).await {
        Ok(Ok((Exit::Code(0), _))) => Ok(program),
        Ok(Ok((_, output))) => Err(format!("bwrap fails here ({})", one_line(&output, 200))),
        _ => Err("bwrap does not answer".to_owned()),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mount {
    ReadOnly,
    Writable,
    Masked,
}

pub fn wrap(bwrap: &Path, job: Job, paths: &Confinement, open: &Outside, has_network: bool) -> Job {
    let mut args: Vec<String> = FRAME.split(' ').map(str::to_owned).collect();
    let mut add = |words: &[&dyn AsRef<OsStr>]| {
        args.extend(words.iter().map(|word| word.as_ref().to_string_lossy().into_owned()));
    };
    if !has_network {
        add(&[&"--unshare-net"]);
    }
    add(&[&"--tmpfs", &"/run"]);
    KEPT_IN_RUN.iter().for_each(|path| add(&[&"--ro-bind-try", path, path]));
    paths.temp().into_iter().for_each(|temp| add(&[&"--bind", &temp, &"/tmp"]));

    let mounts = mounts(paths, open);
    for (path, mount) in &mounts {
        match mount {
            Mount::ReadOnly => add(&[&"--ro-bind", path, path]),
            Mount::Writable => add(&[&"--bind", path, path]),
            Mount::Masked if path.is_dir() => add(&[&"--tmpfs", path]),
            Mount::Masked => add(&[&"--ro-bind", &"/dev/null", path]),
        }
    }
    // Otherwise a write to a masked folder would seem to work.
    let masked = mounts.iter().filter(|(path, mount)| *mount == Mount::Masked && path.is_dir());
    masked.for_each(|(path, _)| add(&[&"--remount-ro", path]));

    // A variable such as LD_PRELOAD must not reach bwrap itself, and a secret must not stand in a command line.
    let (env, inner): (Vec<_>, Vec<_>) = job.env.into_iter().partition(|(name, _)| is_secret_variable(name));
    inner.iter().for_each(|(name, value)| add(&[&"--setenv", name, value]));
    add(&[&"--chdir", &job.folder, &"--", &job.program]);
    args.extend(job.args);
    Job { program: bwrap.to_owned(), args, env, ..job }
}

/// Parents first, so that a later mount is not covered.
fn mounts(paths: &Confinement, open: &Outside) -> Vec<(PathBuf, Mount)> {
    let (roots, workspace) = (&paths.roots, paths.workspace().to_owned());
    let hooks = workspace.join(".git/hooks");
    let covered =
        open.toolchains.iter().chain(&paths.user_home).filter(|path| is_under(path, &["/tmp", "/run"]));
    let readable =
        roots.read.iter().chain(covered).chain([&workspace]).filter(|path| !is_under(path, &roots.write));
    let mut masked = paths.hidden();
    // git could not work with a mask on a file that it tracks, and would show that file anyway.
    let index =
        LazyCell::new(|| read_plainly(&workspace.join(".git/index"), MAX_INDEX_BYTES).unwrap_or_default());
    let is_tracked = |path: &PathBuf| {
        let name = paths.show(path);
        // In the index a name stands between its length and a zero.
        memmem::find(&index, &[&[name.len() as u8], name.as_bytes(), &[0]].concat()).is_some()
    };
    masked.extend(
        environment_files(&workspace).into_iter().filter(|path| paths.is_guarded(path) && !is_tracked(path)),
    );

    let mut mounts: Vec<(PathBuf, Mount)> =
        (readable.chain([&hooks]).map(|path| (path.clone(), Mount::ReadOnly)))
            .chain(roots.write.iter().chain(&open.caches).map(|path| (path.clone(), Mount::Writable)))
            .filter(|(path, _)| !paths.is_closed(path) && path.parent().is_some())
            .collect();
    let is_covered = |path: &Path| {
        masked.iter().any(|outer| {
            outer != path && path.starts_with(outer) && paths.is_closed(path.parent().unwrap_or(path))
        })
    };
    mounts.extend(masked.iter().filter(|path| !is_covered(path)).map(|path| (path.clone(), Mount::Masked)));
    mounts.retain(|(path, _)| path.symlink_metadata().is_ok_and(|place| !place.is_symlink()));
    mounts.sort();
    mounts.dedup();
    mounts
}

fn environment_files(workspace: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders, mut names) = (Vec::new(), vec![workspace.to_owned()], 0..MAX_NAMES);
    for _ in 0..MASK_DEPTH {
        let entries = std::mem::take(&mut folders).into_iter().filter_map(|folder| fs::read_dir(folder).ok());
        for (entry, _) in entries.flatten().flatten().zip(&mut names) {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                found.extend(is_environment_file(&name).then(|| entry.path()));
            } else if !name.starts_with('.') && !matches!(name.as_str(), "node_modules" | "target") {
                folders.push(entry.path());
            }
        }
    }
    found
}
