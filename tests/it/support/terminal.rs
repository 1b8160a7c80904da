//! The binary in a pseudo-terminal, and the screen that a terminal would show.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{Rig, Running, wait_for};

/// Keys that come sooner after others count as a paste.
const HUMAN_PAUSE: Duration = Duration::from_millis(60);

pub struct Terminal {
    pub process: Running,
    keys: File,
    /// The screen, and every byte that made it.
    shown: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    _held_open: File,
}

impl Terminal {
    /// The TUI on session `s`, once it is ready.
    pub fn open(rig: &Rig) -> Self {
        let terminal = Self::start(rig, "$0 --session s");
        terminal.see("sandbox ");
        terminal
    }

    /// Runs a command, in which `$0` is the binary, at 120 by 40.
    pub fn start(rig: &Rig, command: &str) -> Self {
        let keys = open_pty();
        tcsetwinsize(&keys, Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let name = ptsname(&keys, Vec::new()).unwrap().into_string().unwrap();
        let _held_open = File::open(&name).unwrap();
        let shown = Arc::new(Mutex::new((vt100::Parser::new(side(40), side(120), 0), Vec::new())));
        let (mut output, screen) = (keys.try_clone().unwrap(), shown.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                let mut screen = screen.lock().unwrap();
                screen.0.process(&bytes[..length]);
                screen.1.extend(&bytes[..length]);
            }
        });
        Self {
            process: rig.shell(&format!("exec setsid -wc {command} <>{name} >&0 2>&0")),
            keys,
            shown,
            _held_open,
        }
    }

    pub fn press(&self, keys: &str) {
        std::thread::sleep(HUMAN_PAUSE);
        (&self.keys).write_all(keys.as_bytes()).unwrap();
    }

    pub fn send(&self, line: &str) {
        self.press(line);
        self.press("\r");
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.shown.lock().unwrap().0.screen_mut().set_size(side(rows), side(columns));
        tcsetwinsize(&self.keys, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
    }

    pub fn text(&self) -> String {
        self.shown.lock().unwrap().0.screen().rows(0, u16::MAX).collect::<Vec<_>>().join("\n")
    }

    /// A row and a column.
    pub fn cursor(&self) -> (u16, u16) {
        self.shown.lock().unwrap().0.screen().cursor_position()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap().1).into_owned()
    }

    #[track_caller]
    pub fn see(&self, text: &str) {
        self.until(text, |screen| screen.contains(text));
    }

    #[track_caller]
    pub fn see_no(&self, text: &str) {
        self.until(&format!("no {text}"), |screen| !screen.contains(text));
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(40);
        while !holds(&self.text()) {
            assert!(Instant::now() < deadline, "gave up waiting for {what:?} on\n{}", self.text());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn is_restored(&self) -> bool {
        let (shown, modes) = (self.shown.lock().unwrap(), tcgetattr(&self.keys).unwrap().local_modes);
        let screen = shown.0.screen();
        modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
            && !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }

    #[track_caller]
    pub fn finish(mut self, code: i32) -> String {
        self.until("the terminal to be restored", |_| self.is_restored());
        wait_for("the TUI to exit", || self.process.exit_code().is_some());
        assert_eq!(self.process.exit_code(), Some(code), "{}", self.text());
        self.output()
    }
}

fn side(cells: u16) -> std::num::NonZeroU16 {
    cells.try_into().unwrap()
}

/// Returns the controlling end of a new pseudo-terminal.
pub fn open_pty() -> File {
    // rustix has no name for this flag on macOS.
    let close_on_exec = OpenptFlags::from_bits_retain(rustix::fs::OFlags::CLOEXEC.bits());
    let controller = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | close_on_exec).unwrap());
    grantpt(&controller).and_then(|()| unlockpt(&controller)).unwrap();
    controller
}
