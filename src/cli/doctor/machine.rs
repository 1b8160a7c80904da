//! Checks Python and the terminal on this machine.

use std::path::Path;
use std::time::Duration;

use super::{Finding, Verdict};
use crate::cli::{Context, tui};
use crate::messages::text::one_line;
use crate::sandbox::{Exit, KeeperPool};
use crate::ui::tui::Tty;

const PROGRAM_TIME_LIMIT: Duration = Duration::from_secs(20);

/// Checks that Python is installed, and that it can install packages.
pub async fn python(context: &Context, keeper_pool: &KeeperPool) -> Finding {
    let has_module = async |module: &str| {
        output_of(keeper_pool, Path::new("python3"), &["-I", "-c", &format!("import {module}")]).await.is_ok()
    };
    match output_of(keeper_pool, Path::new("python3"), &["--version"]).await {
        Ok(version) if context.env.programs("uv").next().is_some() => {
            Verdict::Ok.finding("python", format!("{version}; uv installs packages"))
        }
        Ok(version) if has_module("ensurepip").await || has_module("pip").await => {
            Verdict::Ok.finding("python", format!("{version}; pip installs packages"))
        }
        Ok(version) => Verdict::Warning
            .finding("python", format!("{version} has no pip, so no package can be installed"))
            .with_remedy("Install python3-venv, or uv."),
        Err(cause) => Verdict::Warning
            .finding("python", format!("python3 {cause}"))
            .with_remedy("Install Python 3 and put it on PATH: code_interpreter needs it."),
    }
}

/// Runs a program, and returns its output as one line. The error completes a sentence that starts with the
/// program's name.
pub async fn output_of(keeper_pool: &KeeperPool, program: &Path, args: &[&str]) -> Result<String, String> {
    output_within_time_limit(keeper_pool.output_of(program, args)).await
}

/// Waits for a program to end. The output and the error are those of [`output_of`].
pub async fn output_within_time_limit(
    run: impl Future<Output = std::io::Result<(Exit, String)>>,
) -> Result<String, String> {
    match tokio::time::timeout(PROGRAM_TIME_LIMIT, run).await {
        Ok(Ok((Exit::Code(0), output))) => Ok(one_line(&output, 200)),
        Ok(Ok((Exit::NotStarted(error), _))) => Err(format!("cannot be started: {error}")),
        Ok(Ok((_, output))) => Err(format!("fails: {}", one_line(&output, 200))),
        Ok(Err(error)) => Err(format!("cannot be started: {error}")),
        Err(_) => Err("does not answer".to_owned()),
    }
}

/// Checks that there is a terminal for the TUI, and that its locale is UTF-8.
pub fn terminal(context: &Context) -> Finding {
    let env = &context.env;
    if !Tty::is_available(env) {
        return Verdict::Skipped.finding("terminal", "none here, so no TUI; `hakase run` needs none");
    }
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(|name| env.get(name)).unwrap_or("unset");
    let detail = format!(
        "{}, locale {locale}, editor {}",
        env.get("TERM").unwrap_or("TERM is unset"),
        tui::editor(env)
    );
    match locale.to_lowercase().replace('-', "").contains("utf8") {
        true => Verdict::Ok.finding("terminal", detail),
        false => Verdict::Warning
            .finding("terminal", detail)
            .with_remedy("The TUI writes UTF-8. Set LANG to such a locale, as in C.UTF-8."),
    }
}
