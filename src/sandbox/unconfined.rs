//! Starts programs for the user, such as an editor. They run unconfined, but without our secrets in their
//! environment.

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::KeeperPool;

impl KeeperPool {
    /// Runs an editor on our terminal. `editor` is a shell command line, which is how git treats `$EDITOR`
    /// too.
    pub async fn edit(&self, editor: &str, file: &Path) -> io::Result<ExitStatus> {
        self.unconfined_command("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file).status().await
    }

    /// Puts a text in tmux's buffer and on its client's clipboard, which tmux does not let a pane do by default.
    pub async fn copy_in_tmux(&self, text: &str) -> io::Result<ExitStatus> {
        let mut tmux = self.unconfined_command("tmux");
        tmux.args(["load-buffer", "-w", "-"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut tmux = tmux.spawn()?;
        if let Some(mut input) = tmux.stdin.take() {
            input.write_all(text.as_bytes()).await?;
        }
        tmux.wait().await
    }

    /// Asks the desktop to open a page. Without a desktop nothing happens, and the user has to open the
    /// address.
    pub fn open_in_browser(&self, url: &str) {
        let is_mac = cfg!(target_os = "macos");
        // Without a display, xdg-open would start a text browser on our terminal.
        if is_mac || self.env.iter().any(|(name, _)| name == "DISPLAY" || name == "WAYLAND_DISPLAY") {
            let mut opener = self.unconfined_command(if is_mac { "open" } else { "xdg-open" });
            let _ = opener.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        }
    }

    fn unconfined_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().map(|(name, value)| (name, value)));
        command
    }
}
