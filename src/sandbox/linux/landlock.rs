//! Turns a fence into Landlock rules.
//!
//! Landlock can only allow. To hide `/etc/shadow`, each of its siblings is allowed, and each sibling of every folder
//! above it. That takes hundreds of system calls, so the rules are kept while the folders stay as they were.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetStatus, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};

use super::{Identity, Result, identity};
use crate::sandbox::restrictions::LandlockRules;
use crate::sandbox::view::is_harmless_device;

/// A mount leaves no trace in the folder above it, so rules are made anew after this long.
const SHELF_LIFE: Duration = Duration::from_secs(10);

/// The rules of a keeper's last job.
#[derive(Default)]
pub struct KeptRules(Option<Rules>);

struct Rules {
    created: RulesetCreated,
    abi: ABI,
    fence: LandlockRules,
    /// `None` if a folder had only just changed, and might do so again unseen.
    good_until: Option<Instant>,
    /// Rules hold for inodes. These are the paths that the fence names, and where they led.
    named: Vec<(PathBuf, Option<Identity>)>,
    /// The folders whose entries got rules, and when each had last changed.
    listed: Vec<(PathBuf, Option<(Identity, Duration)>)>,
}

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

impl KeptRules {
    /// Confines the calling thread.
    pub fn restrict(&mut self, fence: &LandlockRules) -> Result {
        let kept = self.0.take().filter(|rules| rules.fence == *fence && rules.are_current());
        let rules = self.0.insert(kept.map_or_else(|| Rules::of(fence), Ok)?);
        match rules.created.try_clone()?.restrict_self()?.ruleset {
            RulesetStatus::NotEnforced => Err("the kernel did not enforce Landlock".into()),
            _ => Ok(()),
        }
    }
}

impl Rules {
    fn of(fence: &LandlockRules) -> Result<Self> {
        let abi = ABI::from(i32::from(fence.abi));
        let (everything, read) = (AccessFs::from_all(abi), AccessFs::from_read(abi));
        let (mut ruleset, scopes) = (Ruleset::default().handle_access(everything)?, Scope::from_all(abi));
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes)?;
        }
        let named = fence.hidden.iter().chain(&fence.write).chain(&fence.read).chain(&fence.sockets);
        let mut rules = Self {
            created: ruleset.create()?,
            abi,
            fence: fence.clone(),
            good_until: Some(Instant::now() + SHELF_LIFE),
            named: named.map(|path| (path.to_owned(), identity(path))).collect(),
            listed: Vec::new(),
        };

        let hidden = fence.hidden.iter().filter(|path| path.exists()).map(PathBuf::as_path);
        let hidden: Vec<&Path> = hidden.collect();
        // Programs list the folders above the workspace in search of their settings.
        rules.allow(Path::new("/"), AccessFs::ReadDir.into())?;
        for path in &fence.read {
            rules.allow_around(path, &hidden, read & !AccessFs::ResolveUnix)?;
        }

        let write = everything & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix);
        let is_open = |name: &str| is_harmless_device(name) || matches!(name, "ptmx" | "shm");
        let devices =
            rules.list(Path::new("/dev")).filter(|entry| entry.file_name().to_str().is_some_and(is_open));
        for path in devices.map(|entry| entry.path()).chain(fence.write.iter().cloned()) {
            rules.allow(&path, write)?;
        }
        for path in fence.sockets.iter().filter(|_| everything.contains(AccessFs::ResolveUnix)) {
            rules.allow(path, AccessFs::ResolveUnix.into())?;
        }
        Ok(rules)
    }

    fn are_current(&self) -> bool {
        self.good_until.is_some_and(|until| Instant::now() < until)
            && self.listed.iter().all(|(folder, then)| last_change(folder) == *then)
            && self.named.iter().all(|(path, then)| identity(path) == *then)
    }

    fn list(&mut self, folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
        let (change, now) = (last_change(folder), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        // Two changes within one tick of the clock have the same time. Some file systems tick in seconds.
        let tick = |at: Duration| Duration::from_millis(if at.subsec_nanos() == 0 { 2000 } else { 20 });
        self.good_until.take_if(|_| change.is_some_and(|(_, at)| now.abs_diff(at) < tick(at)));
        self.listed.push((folder.to_owned(), change));
        fs::read_dir(folder).into_iter().flatten().flatten()
    }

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
            self.list(path).try_for_each(|entry| self.allow_around(&entry.path(), &below, access))
        }
    }
}

fn last_change(path: &Path) -> Option<(Identity, Duration)> {
    let file = path.metadata().ok()?;
    Some((identity(path)?, Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32)))
}
