//! Background jobs, which can outlive hakase.
//!
//! A job's whole state is in a folder that its keeper writes, so any hakase process can pick it up. [`JobFile`] lists
//! what is in it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::{Exit, GitGuard, await_unlock, is_locked, until_unlocked, write_privately};
use crate::config::{Home, Secrets};
use crate::messages::text::tail;
use crate::messages::{BackgroundJob, Entry, SessionId};

/// What a keeper needs in order to run a program as a background job.
#[derive(Debug, Serialize, Deserialize)]
pub struct BackgroundSpec {
    pub folder: JobFolder,
    /// The job is ended after this long.
    pub lifetime: Duration,
    /// These values are redacted from the log.
    pub secrets: Secrets,
}

/// How a background job ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobEnd {
    pub exit: Exit,
    pub cause: EndCause,
    /// The number of processes that were still running when the job's program exited, and were ended with it.
    #[serde(default)]
    pub stragglers: usize,
}

/// Why a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EndCause {
    /// Its program exited without being told to.
    Itself,
    /// It was cancelled, or its keeper got a signal to end.
    Stopped,
    /// It reached its time limit.
    Lifetime,
}

impl JobEnd {
    /// Returns the ending of a job that nobody stopped and that left nothing running.
    pub fn by_itself(exit: Exit) -> Self {
        Self { exit, cause: EndCause::Itself, stragglers: 0 }
    }

    /// Returns the journal entry that records this ending.
    pub fn entry(&self, job: BackgroundJob, changed: Vec<String>) -> Entry {
        let ok = self.cause == EndCause::Itself && self.exit == Exit::Code(0);
        Entry::JobEnded { job, ok, end: self.describe(), changed, is_unannounced: false }
    }

    pub fn describe(&self) -> String {
        match self.cause {
            EndCause::Itself if self.stragglers > 0 => {
                let left = if self.stragglers == 1 {
                    "1 process".to_owned()
                } else {
                    format!("{} processes", self.stragglers)
                };
                format!("{}, which ended {left} that it had left running", self.exit)
            }
            EndCause::Itself => self.exit.to_string(),
            EndCause::Stopped => "stopped before it had finished".to_owned(),
            EndCause::Lifetime => "ended at its time limit".to_owned(),
        }
    }
}

/// The folder that holds the state of one background job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobFolder(PathBuf);

/// The files in a [`JobFolder`].
#[derive(Clone, Copy)]
pub(super) enum JobFile {
    /// It holds the keeper's pid, and is locked while the job lives.
    Lock,
    Log,
    /// The output that came before that in `Log`.
    OldLog,
    /// A warning that the output is not Unicode.
    EncodingNote,
    /// The note of a [`GitGuard`].
    GitNote,
    /// A named pipe to the job's terminal.
    Input,
    /// What the job's terminal shows, while a program uses all of it.
    Screen,
    /// It exists if the job outlasts its run.
    Kept,
    /// It exists if the job began as a command in the foreground.
    WasCommand,
    /// It is written last, and holds a [`JobEnd`].
    Exit,
}

impl JobFolder {
    pub fn of(home: &Home, session: &SessionId, process_id: u32) -> Self {
        Self(home.jobs(session).join(process_id.to_string()))
    }

    /// Returns the session's jobs that are still alive.
    pub fn running(home: &Home, session: &SessionId) -> Vec<Self> {
        let folders = fs::read_dir(home.jobs(session)).into_iter().flatten().flatten();
        folders.map(|entry| Self(entry.path())).filter(Self::is_running).collect()
    }

    /// Stops all of a session's running jobs, and returns how many there were.
    pub async fn stop_all(home: &Home, session: &SessionId) -> usize {
        futures_util::future::join_all(Self::running(home, session).iter().map(Self::stop)).await.len()
    }

    /// Stops the session's running jobs, except those that are to outlast their run.
    pub async fn stop_unkept(home: &Home, session: &SessionId) {
        let jobs = Self::running(home, session);
        futures_util::future::join_all(jobs.iter().filter(|job| !job.is_kept()).map(Self::stop)).await;
    }

    pub(super) fn file(&self, file: JobFile) -> PathBuf {
        self.0.join(match file {
            JobFile::Lock => "lock",
            JobFile::Log => "log",
            JobFile::OldLog => "log.old",
            JobFile::EncodingNote => "encoding",
            JobFile::GitNote => "git",
            JobFile::Input => "input",
            JobFile::Screen => "screen",
            JobFile::Kept => "kept",
            JobFile::WasCommand => "command",
            JobFile::Exit => "exit",
        })
    }

    pub fn lock(&self) -> PathBuf {
        self.file(JobFile::Lock)
    }

    pub fn git_note(&self) -> PathBuf {
        self.file(JobFile::GitNote)
    }

    pub fn mark_as_kept(&self) -> io::Result<()> {
        fs::write(self.file(JobFile::Kept), "")
    }

    pub fn is_kept(&self) -> bool {
        self.file(JobFile::Kept).exists()
    }

    pub fn mark_as_former_command(&self) -> io::Result<()> {
        fs::write(self.file(JobFile::WasCommand), "")
    }

    pub fn was_command(&self) -> bool {
        self.file(JobFile::WasCommand).exists()
    }

    pub fn has_terminal(&self) -> bool {
        self.file(JobFile::Input).exists()
    }

    /// Types into the job's terminal. This never blocks: it fails if the job has left too much input unread.
    pub fn type_text(&self, text: &str) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let pipe = rustix::fs::open(self.file(JobFile::Input), flags, Mode::empty())?;
        // The Enter key sends a carriage return, which is what a program that reads single keys looks for.
        File::from(pipe).write_all(text.replace("\r\n", "\r").replace('\n', "\r").as_bytes())
    }

    /// Returns the process id of the job's keeper.
    pub(super) fn keeper(&self) -> Option<Pid> {
        Pid::from_raw(fs::read_to_string(self.lock()).ok()?.parse().ok()?)
    }

    /// Creates the folder afresh, and locks it. The job counts as running for as long as the returned file is
    /// open or the job's keeper lives.
    pub fn create(&self) -> io::Result<File> {
        let _ = fs::remove_dir_all(&self.0);
        Home::create_private(&self.0)?;
        let lock = File::create(self.lock())?;
        lock.lock_shared().map(|()| lock)
    }

    pub fn is_running(&self) -> bool {
        !self.file(JobFile::Exit).exists() && is_locked(&self.lock())
    }

    /// Returns how a job that is no longer running ended. If there is no record, its keeper was killed or the
    /// machine restarted, and the exit is unknown.
    pub fn ending(&self) -> JobEnd {
        let record =
            fs::read(self.file(JobFile::Exit)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        record.unwrap_or(JobEnd::by_itself(Exit::Unknown))
    }

    /// Stores how the job ended.
    pub fn record(&self, ending: &JobEnd) {
        if let Ok(bytes) = serde_json::to_vec(ending) {
            let _ = write_privately(&self.file(JobFile::Exit), &bytes);
        }
    }

    pub(super) fn log_length(&self) -> u64 {
        self.file(JobFile::Log).metadata().map_or(0, |log| log.len())
    }

    /// Returns what the terminal shows, if a program such as an editor uses all of it.
    pub fn screen(&self) -> Option<String> {
        fs::read_to_string(self.file(JobFile::Screen)).ok().filter(|_| self.is_running())
    }

    /// Returns the position in the log at which its last line begins. That line is often a prompt.
    pub fn start_of_last_line(&self) -> u64 {
        let log = fs::read(self.file(JobFile::Log)).unwrap_or_default();
        memchr::memrchr(b'\n', &log).map_or(0, |newline| newline as u64 + 1)
    }

    /// Returns whether the output ends in the middle of a line, as a prompt does.
    pub fn shows_prompt(&self) -> bool {
        self.screen().is_some() || self.start_of_last_line() < self.log_length()
    }

    /// Returns the last `chars` characters of the job's output, including any notes on its encoding and on
    /// git.
    pub fn output(&self, chars: usize) -> String {
        self.output_from(0, chars)
    }

    /// Works like [`Self::output`], but leaves out what lies before this position in the log.
    pub fn output_from(&self, position: u64, chars: usize) -> String {
        if let Some(screen) = self.screen() {
            return screen;
        }
        // The log may have been cleared or replaced since.
        let parts = match position {
            1.. if position <= self.log_length() => vec![(JobFile::Log, position)],
            _ => vec![(JobFile::OldLog, 0), (JobFile::Log, 0)],
        };
        let mut bytes = Vec::new();
        for (file, start) in parts {
            let Ok(mut file) = File::open(self.file(file)) else { continue };
            let length = file.metadata().map_or(0, |file| file.len());
            // No character is longer than four bytes.
            let _ = file.seek(SeekFrom::Start(start.max(length.saturating_sub(4 * (chars as u64 + 1)))));
            let _ = file.read_to_end(&mut bytes);
        }
        let notes =
            [fs::read_to_string(self.file(JobFile::EncodingNote)).ok(), GitGuard::report(&self.git_note())];
        for note in notes.into_iter().flatten() {
            bytes.extend(format!("\n[{note}]").bytes());
        }
        let all = String::from_utf8_lossy(&bytes);
        match tail(all.trim_end(), chars) {
            "" => "(no output)".to_owned(),
            end if end.len() < all.trim_end().len() => format!("[earlier output is left out]\n{end}"),
            whole => whole.to_owned(),
        }
    }

    /// Tells the keeper to end the job, and waits. Returns whether the job has ended.
    pub async fn stop(&self) -> bool {
        // While the lock is held, no other process can have that pid.
        if let Some(keeper) = self.keeper().filter(|_| self.is_running()) {
            let _ = kill_process(keeper, Signal::TERM);
        }
        await_unlock(&self.lock()).await
    }

    pub async fn until_ended(&self) {
        until_unlocked(&self.lock()).await;
    }
}
