//! The broker, which makes system calls on a command's behalf where neither Landlock nor a mount can check
//! them.
//!
//! Before version 9, Landlock lets a command connect to any Unix socket. It never governs a change of a
//! file's mode or times, and it cannot tell a new pseudo-terminal from the user's.
//!
//! A seccomp filter therefore hands these calls to a thread of the keeper. That thread copies the arguments,
//! checks them, and makes the call itself, so the command cannot swap them after the check. A signal's target
//! is a plain number that cannot be swapped, so that call is checked and then allowed to continue.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, ResolveFlags, StatVfsMountFlags, Timespec, Timestamps, UTIME_NOW,
};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use super::signals;
use crate::sandbox::paths::is_under;
use crate::sandbox::restrictions::Brokered;

/// The number of `fchmodat2`, which is the same on every architecture.
pub const SYS_FCHMODAT2: i64 = 452;
const MAX_ADDRESS_BYTES: usize = size_of::<libc::sockaddr_storage>();
const MAX_PATH_BYTES: usize = 4096;

/// Returns whether the kernel lets the keeper access its commands' descriptors and memory. A container's
/// seccomp filter or Yama may forbid that.
pub fn is_available() -> bool {
    let own = pidfd_open(getpid(), PidfdFlags::empty());
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    own.and_then(|own| pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty())).is_ok()
        && !matches!(yama.trim(), "2" | "3")
}

/// Starts a thread that answers the calls from `listener` until the last process with its filter has ended.
pub fn serve(listener: OwnedFd, rules: Brokered) {
    let listener = Arc::new(listener);
    let rules = Arc::new(rules);
    std::thread::spawn(move || {
        while let Some(call) = next_call(&listener) {
            if signals::SYSTEM_CALLS.contains(&i64::from(call.data.nr)) {
                match signals::check(call.pid, call.data.args[0] as i32) {
                    Ok(()) => let_through(&listener, call.id),
                    Err(error) => respond(&listener, call.id, Err(error.into())),
                }
                continue;
            }
            let listener = listener.clone();
            let rules = rules.clone();
            let is_connect = i64::from(call.data.nr) == libc::SYS_connect;
            let answer = move || respond(&listener, call.id, perform(&listener, &call, &rules));
            // A connection may take minutes, and other calls must not wait for it.
            if is_connect {
                std::thread::spawn(answer);
            } else {
                answer();
            }
        }
    });
}

/// Checks a system call and makes it for the caller. Returns the call's result.
fn perform(listener: &OwnedFd, call: &libc::seccomp_notif, rules: &Brokered) -> io::Result<i64> {
    let caller = Caller::of(listener, call)?;
    let [first, second, third, fourth, ..] = call.data.args;
    let change_mode = |file: OwnedFd, mode: u64| {
        check_is_writable(&file, rules)?;
        rustix::fs::chmod(descriptor_path(&file), Mode::from_raw_mode(mode as u32))?;
        Ok(0)
    };
    match i64::from(call.data.nr) {
        libc::SYS_connect => {
            connect(&caller, &caller.file(first)?, &caller.address(second, third)?, rules).map(|()| 0)
        }
        libc::SYS_ioctl => add_file(listener, call.id, &open_terminal(&caller.file(first)?, third)?, third),
        libc::SYS_fchmod => change_mode(caller.file(first)?, second),
        libc::SYS_fchmodat => change_mode(caller.open(first, second, 0)?, third),
        SYS_FCHMODAT2 => change_mode(caller.open(first, second, fourth)?, third),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => change_mode(caller.open(libc::AT_FDCWD as u64, first, 0)?, second),
        libc::SYS_utimensat => {
            let file = if second == 0 { caller.file(first)? } else { caller.open(first, second, fourth)? };
            check_is_writable(&file, rules)?;
            rustix::fs::utimensat(CWD, descriptor_path(&file), &caller.times(third)?, AtFlags::empty())?;
            Ok(0)
        }
        _ => Err(Errno::NOSYS.into()),
    }
}

/// Refuses a file outside the writable places. A file with no path, such as a pipe or shared memory, belongs
/// to the command and passes.
fn check_is_writable(file: &OwnedFd, rules: &Brokered) -> io::Result<()> {
    let path = fs::read_link(descriptor_path(file))?;
    let is_own = !path.is_absolute() || path.to_string_lossy().starts_with("/memfd:");
    if is_own || is_under(&path, &rules.writable) { Ok(()) } else { Err(Errno::ACCESS.into()) }
}

/// Connects the caller's socket. A Unix address must lie in a place that the rules open.
fn connect(caller: &Caller, socket: &OwnedFd, address: &[u8], rules: &Brokered) -> io::Result<()> {
    if rustix::net::sockopt::socket_domain(socket)? != AddressFamily::UNIX {
        return connect_to_any(socket, address);
    }
    // An abstract name, such as that of X11 or D-Bus, begins with a zero byte. It is refused, since it tells
    // nothing about its owner.
    let name = address
        .get(2..)
        .and_then(|name| name.split(|&byte| byte == 0).next())
        .filter(|name| !name.is_empty());
    let path = caller.current_folder()?.join(OsStr::from_bytes(name.ok_or(Errno::ACCESS)?));
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(caller.proc.join("root"), flags, Mode::empty())?;
    let target = rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
    let place = fs::read_link(descriptor_path(&target))?;
    let is_writable = !rustix::fs::fstatvfs(&target)?.f_flag.contains(StatVfsMountFlags::RDONLY);
    let is_own = is_writable && is_under(&place, &rules.own_sockets);
    if !is_own && !is_under(&place, &rules.opened_sockets) {
        return Err(Errno::ACCESS.into());
    }
    Ok(rustix::net::connect(socket, &SocketAddrUnix::new(descriptor_path(&target))?)?)
}

/// The thread that made a system call and is waiting for the answer.
struct Caller {
    proc: PathBuf,
    process: OwnedFd,
    memory: File,
}

impl Caller {
    fn of(listener: &OwnedFd, call: &libc::seccomp_notif) -> io::Result<Self> {
        let proc = PathBuf::from(format!("/proc/{}", call.pid));
        let status = fs::read(proc.join("status"))?;
        let status = String::from_utf8_lossy(&status);
        let id =
            status.lines().find_map(|line| Pid::from_raw(line.strip_prefix("Tgid:")?.trim().parse().ok()?));
        let process = pidfd_open(id.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        let memory = File::open(proc.join("mem"))?;
        // Had the caller died meanwhile, its id might now be another process's.
        seccomp_ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id })?;
        Ok(Self { proc, process, memory })
    }

    /// Returns a copy of one of the caller's descriptors.
    fn file(&self, descriptor: u64) -> io::Result<OwnedFd> {
        Ok(pidfd_getfd(&self.process, descriptor as RawFd, PidfdGetfdFlags::empty())?)
    }

    /// Copies a socket address out of the caller's memory.
    fn address(&self, pointer: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut address = vec![0; (length as u32 as usize).min(MAX_ADDRESS_BYTES)];
        self.memory.read_exact_at(&mut address, pointer).map_err(|_| Errno::FAULT)?;
        Ok(address)
    }

    /// Reads the two `timespec`s at this pointer. A null pointer means the current time.
    fn times(&self, pointer: u64) -> io::Result<Timestamps> {
        let number = |index: u64| {
            let mut bytes = [0; 8];
            self.memory
                .read_exact_at(&mut bytes, pointer.saturating_add(index * 8))
                .map_err(|_| Errno::FAULT)?;
            io::Result::Ok(i64::from_ne_bytes(bytes))
        };
        let time = |index: u64| match pointer {
            0 => io::Result::Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }),
            _ => Ok(Timespec { tv_sec: number(index)?, tv_nsec: number(index + 1)? }),
        };
        Ok(Timestamps { last_access: time(0)?, last_modification: time(2)? })
    }

    fn current_folder(&self) -> io::Result<PathBuf> {
        fs::read_link(self.proc.join("cwd"))
    }

    /// Opens the file that a call of the `*at` family names. The caller must have the same root folder as we
    /// have.
    fn open(&self, folder: u64, pointer: u64, flags: u64) -> io::Result<OwnedFd> {
        let mut buffer = [0; MAX_PATH_BYTES];
        let length = self.memory.read_at(&mut buffer, pointer).map_err(|_| Errno::FAULT)?;
        let name = CStr::from_bytes_until_nul(&buffer[..length]).map_err(|_| Errno::NAMETOOLONG)?;
        let name = Path::new(OsStr::from_bytes(name.to_bytes()));
        let has = |flag: i32| flags & flag as u64 != 0;
        let is_from_current_folder = folder as i32 == libc::AT_FDCWD;
        if name.as_os_str().is_empty() {
            return if has(libc::AT_EMPTY_PATH) { self.file(folder) } else { Err(Errno::NOENT.into()) };
        }
        let path = match name.strip_prefix("/proc/self") {
            Ok(own) => self.proc.join(own),
            Err(_) if is_from_current_folder => self.proc.join("cwd").join(name),
            Err(_) => self.proc.join(format!("fd/{}", folder as i32)).join(name),
        };
        let follow = if has(libc::AT_SYMLINK_NOFOLLOW) { OFlags::NOFOLLOW } else { OFlags::empty() };
        Ok(rustix::fs::openat(CWD, path, OFlags::PATH | OFlags::CLOEXEC | follow, Mode::empty())?)
    }
}

/// Returns a path that leads to exactly this open file.
fn descriptor_path(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Waits for the next call. Returns `None` once no process uses the filter any more.
fn next_call(listener: &OwnedFd) -> Option<libc::seccomp_notif> {
    loop {
        let mut ready = [PollFd::new(listener, PollFlags::IN)];
        if poll(&mut ready, None).is_err() {
            continue;
        } else if !ready[0].revents().contains(PollFlags::IN) {
            return None;
        }
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // This fails if the caller has been killed since.
        if seccomp_ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).is_ok() {
            return Some(call);
        }
    }
}

fn respond(listener: &OwnedFd, id: u64, result: io::Result<i64>) {
    let (val, error) = match result {
        Ok(value) => (value, 0),
        Err(error) => (0, -error.raw_os_error().unwrap_or(libc::EACCES)),
    };
    let mut response = libc::seccomp_notif_resp { id, val, error, flags: 0 };
    let _ = seccomp_ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
}

/// Tells the kernel to run the call as the caller made it.
fn let_through(listener: &OwnedFd, id: u64) {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    let mut response = libc::seccomp_notif_resp { id, val: 0, error: 0, flags };
    let _ = seccomp_ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
}

/// Gives the caller a copy of a descriptor, and returns its number there.
fn add_file(listener: &OwnedFd, id: u64, file: &OwnedFd, flags: u64) -> io::Result<i64> {
    let newfd_flags = flags as u32 & libc::O_CLOEXEC as u32;
    let mut request =
        libc::seccomp_notif_addfd { id, flags: 0, srcfd: file.as_raw_fd() as u32, newfd: 0, newfd_flags };
    seccomp_ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request).map(i64::from)
}

#[expect(unsafe_code, reason = "seccomp's requests have no safe wrapper")]
fn seccomp_ioctl<T>(listener: RawFd, request: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
    // SAFETY: each caller in this file passes the structure that its request reads or fills.
    checked(unsafe { libc::ioctl(listener, request, std::ptr::from_mut(argument)) })
}

/// Opens the other end of a pseudo-terminal that the caller has created.
#[expect(unsafe_code, reason = "the safe wrapper takes other flags than the caller may have given")]
fn open_terminal(master: &OwnedFd, flags: u64) -> io::Result<OwnedFd> {
    let flags = flags as i32 | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: this request touches no memory, and returns a new descriptor that nothing else owns.
    unsafe {
        checked(libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags))
            .map(|new| OwnedFd::from_raw_fd(new))
    }
}

#[expect(unsafe_code, reason = "the safe wrapper knows only some kinds of address")]
fn connect_to_any(socket: &OwnedFd, address: &[u8]) -> io::Result<()> {
    // SAFETY: the kernel copies just these bytes.
    checked(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) })
        .map(drop)
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
