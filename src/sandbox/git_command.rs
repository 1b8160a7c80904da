//! Runs git outside the sandbox, for what the user has asked for: with their credentials, and with no hook.

use std::path::Path;
use std::time::Duration;

use super::{Exit, KeeperPool, ProcessSpec};
use crate::messages::text::one_line;

impl KeeperPool {
    /// Returns what git has printed. The error is one line.
    pub async fn git(&self, folder: &Path, arguments: &[&str], limit: Duration) -> Result<String, String> {
        // Somebody else may have chosen an address, so the transport that runs any program stays off.
        let settings = ["-c", "protocol.ext.allow=never", "-c", "core.hooksPath=/dev/null"];
        let spec = ProcessSpec {
            program: "git".into(),
            args: settings.iter().chain(arguments).map(|word| (*word).to_owned()).collect(),
            folder: folder.to_owned(),
            unset: ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].map(str::to_owned).into(),
            ..ProcessSpec::default()
        };
        match tokio::time::timeout(limit, self.run(&spec)).await {
            Ok(Ok((Exit::Code(0), output))) => Ok(output),
            Ok(Ok((Exit::Code(_), output))) => Err(one_line(&output, 300)),
            Ok(Ok((exit, _))) => Err(format!("git {exit}; is it installed?")),
            Ok(Err(error)) => Err(format!("git could not be started: {error}")),
            Err(_) => Err(format!("git did not end within {} s", limit.as_secs())),
        }
    }
}
