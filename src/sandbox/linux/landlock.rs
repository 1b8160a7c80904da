//! Turns [`LandlockRules`] into a kernel ruleset, and applies it.
//!
//! Landlock can only allow. To hide `/etc/shadow`, each of its siblings is allowed, and so is each sibling of
//! every folder above it. That takes hundreds of system calls, so the ruleset is cached for as long as the
//! folders stay unchanged.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetStatus, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};

use super::{Identity, Result, identity, is_harmless_device};
use crate::sandbox::restrictions::LandlockRules;

/// A cached ruleset is rebuilt after this long, because a new mount leaves no trace in the folder above it.
const MAX_CACHE_AGE: Duration = Duration::from_secs(10);

/// Caches the ruleset of a keeper's last job.
#[derive(Default)]
pub struct RulesetCache(Option<Rules>);

/// A kernel ruleset, with what is needed to tell whether it is still valid.
struct Rules {
    created: RulesetCreated,
    abi: ABI,
    spec: LandlockRules,
    /// When the ruleset expires. It is `None` if a folder had only just changed, since a second change might
    /// then go unnoticed, and the ruleset must not be reused.
    valid_until: Option<Instant>,
    /// The paths that the rules name, and the file that each led to. A kernel rule applies to an inode, so it
    /// is stale once its path leads elsewhere.
    named: Vec<(PathBuf, Option<Identity>)>,
    /// The folders whose entries got rules, and when each had last changed.
    listed: Vec<(PathBuf, Option<(Identity, Duration)>)>,
}

/// Returns the version of Landlock that the kernel offers, or 0 if it has none.
#[expect(unsafe_code, reason = "the landlock crate does not tell the version")]
pub fn abi() -> u8 {
    const ASK_FOR_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes no attributes, and touches no memory.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, ASK_FOR_VERSION)
    };
    u8::try_from(version).unwrap_or(0)
}

impl RulesetCache {
    /// Confines the calling thread, with the cached ruleset if that is still valid.
    pub fn restrict(&mut self, spec: &LandlockRules) -> Result {
        let cached = self.0.take().filter(|rules| rules.spec == *spec && rules.are_current());
        let rules = self.0.insert(cached.map_or_else(|| Rules::of(spec), Ok)?);
        match rules.created.try_clone()?.restrict_self()?.ruleset {
            RulesetStatus::NotEnforced => Err("the kernel did not enforce Landlock".into()),
            _ => Ok(()),
        }
    }
}

impl Rules {
    fn of(spec: &LandlockRules) -> Result<Self> {
        let abi = ABI::from(i32::from(spec.abi));
        let everything = AccessFs::from_all(abi);
        let read = AccessFs::from_read(abi);
        let mut ruleset = Ruleset::default().handle_access(everything)?;
        let scopes = Scope::from_all(abi);
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes)?;
        }
        let named = spec.hidden.iter().chain(&spec.write).chain(&spec.read).chain(&spec.sockets);
        let mut rules = Self {
            created: ruleset.create()?,
            abi,
            spec: spec.clone(),
            valid_until: Some(Instant::now() + MAX_CACHE_AGE),
            named: named.map(|path| (path.to_owned(), identity(path))).collect(),
            listed: Vec::new(),
        };

        let hidden = spec.hidden.iter().filter(|path| path.exists()).map(PathBuf::as_path);
        let hidden: Vec<&Path> = hidden.collect();
        // Programs list the folders above the workspace in search of their settings.
        rules.allow(Path::new("/"), AccessFs::ReadDir.into())?;
        for path in &spec.read {
            rules.allow_except(path, &hidden, read & !AccessFs::ResolveUnix)?;
        }

        let write = everything & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix);
        let is_open = |name: &str| is_harmless_device(name) || matches!(name, "ptmx" | "shm");
        let devices =
            rules.list(Path::new("/dev")).filter(|entry| entry.file_name().to_str().is_some_and(is_open));
        for path in devices.map(|entry| entry.path()).chain(spec.write.iter().cloned()) {
            rules.allow(&path, write)?;
        }
        if everything.contains(AccessFs::ResolveUnix) {
            for path in &spec.sockets {
                rules.allow(path, AccessFs::ResolveUnix.into())?;
            }
        }
        Ok(rules)
    }

    fn are_current(&self) -> bool {
        self.valid_until.is_some_and(|until| Instant::now() < until)
            && self.listed.iter().all(|(folder, recorded)| last_change(folder) == *recorded)
            && self.named.iter().all(|(path, recorded)| identity(path) == *recorded)
    }

    /// Lists a folder, and records when it last changed.
    fn list(&mut self, folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
        let change = last_change(folder);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // Two changes within one tick of the clock have the same time. Some file systems tick in seconds.
        let tick = |at: Duration| Duration::from_millis(if at.subsec_nanos() == 0 { 2000 } else { 20 });
        if change.is_some_and(|(_, at)| now.abs_diff(at) < tick(at)) {
            self.valid_until = None;
        }
        self.listed.push((folder.to_owned(), change));
        fs::read_dir(folder).into_iter().flatten().flatten()
    }

    /// Allows access to a path and everything below it. A link gets no rule: either its target has one, or it
    /// is meant to have none.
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

    /// Allows access to everything at and below `path`, except the `hidden` paths.
    fn allow_except(&mut self, path: &Path, hidden: &[&Path], access: BitFlags<AccessFs>) -> Result {
        let below: Vec<&Path> = hidden.iter().copied().filter(|hidden| hidden.starts_with(path)).collect();
        if below.is_empty() {
            self.allow(path, access)
        } else if below.contains(&path) {
            Ok(())
        } else {
            self.list(path).try_for_each(|entry| self.allow_except(&entry.path(), &below, access))
        }
    }
}

fn last_change(path: &Path) -> Option<(Identity, Duration)> {
    let file = path.metadata().ok()?;
    Some((identity(path)?, Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32)))
}
