//! The pseudo-terminal of a background job, through which an agent works with an interactive program.
//!
//! The job's keeper holds the terminal. It passes on what hakase writes to the job's input pipe, answers the questions
//! that programs ask a terminal, and keeps a picture of the screen in the job's folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use serde::{Deserialize, Serialize};

use super::background::{JobFile, JobFolder};
use crate::config::Secrets;

const ROWS: NonZeroU16 = NonZeroU16::MIN.saturating_add(49);
const COLUMNS: NonZeroU16 = NonZeroU16::MIN.saturating_add(159);
const CURSOR_QUERY: &str = "\x1b[6n";
const ATTRIBUTES_QUERY: &str = "\x1b[c";
const VT100_ATTRIBUTES: &str = "\x1b[?1;2c";

/// Says which process has the terminal as its controlling terminal. Ctrl-C and `/dev/tty` need one that does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TerminalOwner {
    Program,
    /// The program is a wrapper that Ctrl-C must not reach. Its child takes the terminal.
    Child,
}

/// Both ends of a new pseudo-terminal.
pub(super) struct Pty {
    /// The keeper's end.
    pub controller: File,
    /// The program's end.
    pub device: OwnedFd,
}

/// The keeper's side of a running job's terminal.
pub(super) struct Terminal {
    controller: File,
    emulator: vt100::Parser,
    folder: JobFolder,
}

impl Pty {
    pub fn open() -> io::Result<Self> {
        let controller = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&controller, rustix::io::FdFlags::CLOEXEC)?;
        grantpt(&controller)?;
        unlockpt(&controller)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = rustix::fs::open(ptsname(&controller, Vec::new())?, flags, Mode::empty())?;
        tcsetwinsize(
            &device,
            Winsize { ws_row: ROWS.get(), ws_col: COLUMNS.get(), ws_xpixel: 0, ws_ypixel: 0 },
        )?;
        Ok(Self { controller: controller.into(), device })
    }

    /// Has the program start in a session of its own, with this terminal as its standard streams.
    #[expect(unsafe_code, reason = "only the new process itself can take a controlling terminal")]
    pub fn attach(&self, command: &mut Command, owner: TerminalOwner) -> io::Result<()> {
        command
            .stdin(self.device.try_clone()?)
            .stdout(self.device.try_clone()?)
            .stderr(self.device.try_clone()?);
        let take_terminal = move || {
            rustix::process::setsid()?;
            if owner == TerminalOwner::Program {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            Ok(())
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(take_terminal) };
        Ok(())
    }
}

impl Terminal {
    /// Creates the job's input pipe, and starts the thread that types what arrives in it.
    pub fn start(controller: &File, folder: &JobFolder) -> io::Result<Self> {
        let path = folder.file(JobFile::Input);
        rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
        // A pipe that is also open for writing does not end when one writer leaves.
        let mut input = File::options().read(true).write(true).open(path)?;
        let mut keys = controller.try_clone()?;
        std::thread::spawn(move || io::copy(&mut input, &mut keys));
        let emulator = vt100::Parser::new(ROWS, COLUMNS, 0);
        Ok(Self { controller: controller.try_clone()?, emulator, folder: folder.clone() })
    }

    /// Takes in the program's next output.
    pub fn print(&mut self, output: &str, secrets: &Secrets) {
        self.emulator.process(output.as_bytes());
        let screen = self.emulator.screen();
        let (row, column) = screen.cursor_position();
        // Some programs draw nothing until they have these answers.
        if output.contains(CURSOR_QUERY) {
            let _ = self.controller.write_all(format!("\x1b[{};{}R", row + 1, column + 1).as_bytes());
        }
        if output.contains(ATTRIBUTES_QUERY) {
            let _ = self.controller.write_all(VT100_ATTRIBUTES.as_bytes());
        }
        let file = self.folder.file(JobFile::Screen);
        if !screen.alternate_screen() {
            let _ = fs::remove_file(file);
            return;
        }
        let picture = format!(
            "{}\n[that is the whole screen; the cursor is at row {}, column {}]",
            secrets.hide(screen.contents().trim_end()),
            row + 1,
            column + 1
        );
        // The rename keeps a reader from finding half a picture.
        let draft = file.with_extension("new");
        let _ = fs::write(&draft, picture).and_then(|()| fs::rename(draft, file));
    }
}
