//! Copies a background job's output to its log. This runs in the job's keeper.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use super::background::{BackgroundSpec, JobEnd, JobFile, JobFolder};
use super::terminal::Terminal;
use super::write_privately;
use crate::config::Secrets;
use crate::documents::{Screen, Update};

/// The size limit of each of the two log files.
const MAX_LOG_BYTES: usize = 4 << 20;

/// The thread that writes one job's log.
pub(super) struct JobLogWriter {
    folder: JobFolder,
    copied: mpsc::Receiver<()>,
}

impl JobLogWriter {
    /// Starts the thread, which copies `output` until that ends. If the job has a terminal, it keeps that current too.
    pub fn start(
        background: &BackgroundSpec,
        output: impl Read + Send + 'static,
        terminal: Option<Terminal>,
    ) -> Self {
        let folder = background.folder.clone();
        let secrets = background.secrets.clone();
        let (done, copied) = mpsc::channel();
        std::thread::spawn(move || {
            copy(output, &folder, &secrets, terminal);
            done.send(())
        });
        Self { folder: background.folder.clone(), copied }
    }

    /// Waits briefly for the rest of the output, and then records the ending.
    pub fn finish(self, ending: &JobEnd) {
        // The wait is limited because the job may have handed its pipe to a daemon, which keeps it open.
        let _ = self.copied.recv_timeout(Duration::from_secs(1));
        self.folder.record(ending);
    }
}

/// Logs the output as a terminal would show it, with secrets redacted.
fn copy(mut output: impl Read, folder: &JobFolder, secrets: &Secrets, mut terminal: Option<Terminal>) {
    let path = folder.file(JobFile::Log);
    let mut log = LogFile::create(&path);
    let mut screen = Screen::default();
    let mut redactor = secrets.redactor();
    let mut is_encoding_noted = false;
    let mut buffer = [0; 16 * 1024];
    loop {
        // A terminal can report that its program has gone while the last output is still on its way through the
        // kernel. A second read waits for that output.
        let length = match output.read(&mut buffer).or_else(|_| output.read(&mut buffer)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.unwrap_or(0),
        };
        let text = redactor.push_bytes(&buffer[..length], length == 0);
        if !is_encoding_noted && let Some(note) = redactor.encoding_note() {
            is_encoding_noted = write_privately(&folder.file(JobFile::EncodingNote), note.as_bytes()).is_ok();
        }
        if let Some(terminal) = &mut terminal {
            terminal.print(&text, secrets);
        }
        if log.length + text.len() > MAX_LOG_BYTES {
            let _ = fs::rename(&path, folder.file(JobFile::OldLog));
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
