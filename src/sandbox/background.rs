//! Background jobs, which can outlive hakase.
//!
//! A job's whole state is in a folder that its keeper writes, so any hakase process can pick it up. The file
//! `lock` holds the keeper's pid, and is locked while the job lives. `log` and `log.old` hold the output.
//! `encoding` holds a note if the output is not Unicode. `exit` is written last, and says how the job ended.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::{Exit, GitGuard, await_unlock, is_locked, until_unlocked, write_privately};
use crate::config::{Home, Secrets};
use crate::documents::{Screen, Update};
use crate::messages::text::tail;
use crate::messages::{BackgroundJob, Entry, SessionId};

/// The size limit of each of the two log files.
const MAX_LOG_BYTES: usize = 4 << 20;

/// What a keeper needs in order to run a program as a background job.
#[derive(Debug, Serialize, Deserialize)]
pub struct BackgroundSpec {
    pub folder: JobFolder,
    /// The job is ended after this long.
    pub lifetime: Duration,
    /// These values are redacted from the log.
    pub secrets: Secrets,
}

/// How a background job ended. It is stored in the file `exit`.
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
        Entry::JobEnded { job, ok, end: self.describe(), changed }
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

    pub fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    /// Returns the path of the job's [`GitGuard`] note.
    pub fn git_note(&self) -> PathBuf {
        self.0.join("git")
    }

    fn encoding_note(&self) -> PathBuf {
        self.0.join("encoding")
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
        !self.0.join("exit").exists() && is_locked(&self.lock())
    }

    /// Returns how a job that is no longer running ended. If there is no record, its keeper was killed or the
    /// machine restarted, and the exit is unknown.
    pub fn ending(&self) -> JobEnd {
        let record = fs::read(self.0.join("exit")).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        record.unwrap_or(JobEnd::by_itself(Exit::Unknown))
    }

    /// Stores how the job ended.
    pub fn record(&self, ending: &JobEnd) {
        if let Ok(bytes) = serde_json::to_vec(ending) {
            let _ = write_privately(&self.0.join("exit"), &bytes);
        }
    }

    pub(super) fn log_length(&self) -> u64 {
        self.0.join("log").metadata().map_or(0, |log| log.len())
    }

    /// Returns the last `chars` characters of the job's output, including any notes on its encoding and on
    /// git.
    pub fn output(&self, chars: usize) -> String {
        let mut bytes = Vec::new();
        for mut file in ["log.old", "log"].iter().filter_map(|name| File::open(self.0.join(name)).ok()) {
            // No character is longer than four bytes. A shorter file is read from its start.
            let _ = file.seek(SeekFrom::End(-4 * (chars as i64 + 1)));
            let _ = file.read_to_end(&mut bytes);
        }
        let notes = [fs::read_to_string(self.encoding_note()).ok(), GitGuard::report(&self.git_note())];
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
        let keeper = fs::read_to_string(self.lock()).ok().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
        // While the lock is held, no other process can have that pid.
        if let Some(keeper) = keeper.filter(|_| self.is_running()) {
            let _ = kill_process(keeper, Signal::TERM);
        }
        await_unlock(&self.lock()).await
    }

    pub async fn until_ended(&self) {
        until_unlocked(&self.lock()).await;
    }
}

/// Copies a background job's output to its log. It runs in the keeper.
pub(super) struct JobLogWriter {
    folder: JobFolder,
    copied: mpsc::Receiver<()>,
}

impl JobLogWriter {
    /// Starts the thread that copies. Whatever is written to the returned pipe goes to the log.
    pub fn start(background: &BackgroundSpec) -> io::Result<(Self, OwnedFd)> {
        let folder = background.folder.clone();
        let secrets = background.secrets.clone();
        fs::write(folder.lock(), std::process::id().to_string())?;
        let (reader, writer) = io::pipe()?;
        let (done, copied) = mpsc::channel();
        let written_folder = folder.clone();
        std::thread::spawn(move || {
            copy(reader, &written_folder, &secrets);
            done.send(())
        });
        Ok((Self { folder, copied }, writer.into()))
    }

    /// Waits briefly for the rest of the output, and then records the ending.
    pub fn finish(self, ending: &JobEnd) {
        // The wait is limited because the job may have handed its pipe to a daemon, which keeps it open.
        let _ = self.copied.recv_timeout(Duration::from_secs(1));
        self.folder.record(ending);
    }
}

/// Logs the output as a terminal would show it, with secrets redacted.
fn copy(mut output: impl Read, folder: &JobFolder, secrets: &Secrets) {
    let path = folder.0.join("log");
    let mut log = LogFile::create(&path);
    let mut screen = Screen::default();
    let mut redactor = secrets.redactor();
    let mut is_encoding_noted = false;
    let mut buffer = [0; 16 * 1024];
    loop {
        let length = match output.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.unwrap_or(0),
        };
        let text = redactor.push_bytes(&buffer[..length], length == 0);
        if !is_encoding_noted && let Some(note) = redactor.encoding_note() {
            is_encoding_noted = write_privately(&folder.encoding_note(), note.as_bytes()).is_ok();
        }
        if log.length + text.len() > MAX_LOG_BYTES {
            let _ = fs::rename(&path, path.with_extension("old"));
            log = LogFile::create(&path);
            screen = Screen::default();
        }
        log.apply(&screen.print(&text, |text| secrets.hide(text)));
        if length == 0 {
            return;
        }
    }
}

/// A log file that ignores write errors, so that a full disk loses the log but does not block the job.
struct LogFile {
    file: Option<File>,
    length: usize,
}

impl LogFile {
    fn create(path: &Path) -> Self {
        Self { file: File::create(path).ok(), length: 0 }
    }

    fn apply(&mut self, update: &Update) {
        let start = self.length - update.erased;
        self.length = start + update.text.len();
        let Some(file) = &self.file else { return };
        // The text is written before the file is shortened, so that a reader never finds a redrawn line missing.
        let _ = file.write_all_at(update.text.as_bytes(), start as u64);
        if update.erased > update.text.len() {
            let _ = file.set_len(self.length as u64);
        }
    }
}
