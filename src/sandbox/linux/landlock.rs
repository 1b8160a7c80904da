//! Turns a fence into Landlock rules.
//!
//! Landlock can only allow. To hide `~/.ssh`, each of its siblings is allowed, and each sibling of every folder
//! above it.

use std::fs;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetStatus, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};

use super::Result;
use crate::sandbox::cage::Fence;

/// The rest of `/dev` holds the disks, and the terminals into which the user types.
const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty", "shm", "dri", "kfd", "dxg"];
/// Through these the C library looks up hosts and users.
const RESOLVER_SOCKETS: &[&str] =
    &["/run/nscd", "/run/systemd/resolve", "/run/systemd/userdb", "/var/lib/sss"];

/// The version that the kernel offers, or 0.
#[expect(unsafe_code, reason = "the landlock crate does not tell the version")]
pub fn abi() -> u8 {
    const ASK_FOR_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes no attributes, and touches no memory.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, ASK_FOR_VERSION)
    };
    u8::try_from(version).unwrap_or(0)
}

pub fn restrict(fence: &Fence) -> Result {
    let abi = ABI::from(i32::from(fence.abi));
    let (everything, read) = (AccessFs::from_all(abi), AccessFs::from_read(abi));
    let (mut ruleset, scopes) = (Ruleset::default().handle_access(everything)?, Scope::from_all(abi));
    if !scopes.is_empty() {
        ruleset = ruleset.scope(scopes)?;
    }
    let mut rules = Rules { created: ruleset.create()?, abi };

    let hidden = fence.hidden.iter().filter(|path| path.exists()).map(PathBuf::as_path);
    rules.allow(Path::new("/"), AccessFs::ReadDir.into())?;
    rules.allow_around(Path::new("/"), &Vec::from_iter(hidden.chain([Path::new("/dev")])), read)?;

    let write = everything & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let is_harmless = |name: &str| DEVICES.contains(&name) || name.starts_with("nvidia");
    let devices =
        entries(Path::new("/dev")).filter(|entry| entry.file_name().to_str().is_some_and(is_harmless));
    for path in devices.map(|entry| entry.path()).chain(fence.write.iter().cloned()) {
        rules.allow(&path, write)?;
    }
    for path in fence.read.iter().map(PathBuf::as_path).chain(RESOLVER_SOCKETS.iter().map(Path::new)) {
        rules.allow(path, everything & (read | AccessFs::ResolveUnix))?;
    }
    match rules.created.restrict_self()?.ruleset {
        RulesetStatus::NotEnforced => Err("the kernel did not enforce Landlock".into()),
        _ => Ok(()),
    }
}

struct Rules {
    created: RulesetCreated,
    abi: ABI,
}

impl Rules {
    /// A link gets no rule: its target has one, or is meant to have none.
    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(place) = rustix::fs::open(path, flags, Mode::empty()) else { return Ok(()) };
        let access = match rustix::fs::fstat(&place).map(|status| FileType::from_raw_mode(status.st_mode)) {
            Ok(FileType::Directory) => access,
            Ok(FileType::Symlink) | Err(_) => return Ok(()),
            Ok(_) => access & AccessFs::from_file(self.abi),
        };
        (&mut self.created).add_rule(PathBeneath::new(place, access))?;
        Ok(())
    }

    fn allow_around(&mut self, path: &Path, hidden: &[&Path], access: BitFlags<AccessFs>) -> Result {
        let below: Vec<&Path> = hidden.iter().copied().filter(|hidden| hidden.starts_with(path)).collect();
        if below.is_empty() {
            self.allow(path, access)
        } else if below.contains(&path) {
            Ok(())
        } else {
            entries(path).try_for_each(|entry| self.allow_around(&entry.path(), &below, access))
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
