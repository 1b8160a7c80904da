//! The checks of the machine: the sandbox, Python and the terminal.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::{Finding, Verdict, listed};
use crate::cli::{Context, trust, tui};
use crate::config::Config;
use crate::messages::SessionId;
use crate::messages::text::one_line;
use crate::sandbox::{Exit, Job, Keepers, Network, Sandbox, Wall};
use crate::ui::tui::Tty;

const PROGRAM_TIME_LIMIT: Duration = Duration::from_secs(20);
const GET_A_WALL: &str = "Use Linux 5.13 or later, or install bubblewrap, and set sandbox.mode to \"auto\".";

/// Starts a command in it, as a run would.
pub async fn sandbox(
    context: &Context,
    config: Option<&Config>,
    workspace: &Path,
    keepers: &Keepers,
) -> Finding {
    let Some(config) = config else {
        return Verdict::Skipped.of("sandbox", "not checked, since the settings cannot be used");
    };
    let (wall, warning) = match Wall::choose(&config.terms, workspace, &context.env, keepers).await {
        Ok(chosen) => chosen,
        Err(cause) => return Verdict::Failed.of("sandbox", "it cannot start, so no run can").remedy(cause),
    };
    let trial = SessionId::random();
    let sandbox = Sandbox::new(wall, config, &context.env, &context.home, (&trial, workspace));
    let job = Job {
        program: "sh".into(),
        args: vec!["-c".into(), ":".into()],
        folder: workspace.into(),
        ..Job::default()
    };
    let tried = match sandbox.confine(job, Network::AsSet) {
        Ok(job) => finish(keepers.run(&job)).await,
        Err(error) => Err(format!("cannot be started: {error}")),
    };
    let _ = fs::remove_dir_all(context.home.temp(&trial));

    let (wall, roots) = (&sandbox.wall, listed(&config.terms.roots.write));
    let files = match wall {
        Wall::Off => "tools and commands are not confined".to_owned(),
        Wall::Paths => format!("the file tools write only in {roots}; commands are not confined"),
        _ => format!("commands write only in {roots}, a temporary folder and package caches"),
    };
    let network = if sandbox.terms.allow_network { "open" } else { "closed" };
    let detail = format!("{wall}: {files}; the network is {network}");
    match (tried, warning.or_else(|| trust::objection(context, &config.terms, workspace))) {
        (Err(cause), _) => Verdict::Failed
            .of("sandbox", format!("{wall}: no command can run: sh {cause}"))
            .remedy("Put a shell on PATH, or choose another sandbox.mode."),
        (_, Some(warning)) => Verdict::Warning.of("sandbox", detail).remedy(warning),
        _ if wall.is_enforced() => Verdict::Ok.of("sandbox", detail),
        _ => Verdict::Warning.of("sandbox", detail).remedy(GET_A_WALL),
    }
}

pub async fn python(context: &Context, keepers: &Keepers) -> Finding {
    let has = async |module: &str| {
        output_of(keepers, Path::new("python3"), &["-I", "-c", &format!("import {module}")]).await.is_ok()
    };
    match output_of(keepers, Path::new("python3"), &["--version"]).await {
        Ok(version) if context.env.programs("uv").next().is_some() => {
            Verdict::Ok.of("python", format!("{version}; uv installs packages"))
        }
        Ok(version) if has("ensurepip").await || has("pip").await => {
            Verdict::Ok.of("python", format!("{version}; pip installs packages"))
        }
        Ok(version) => Verdict::Warning
            .of("python", format!("{version} has no pip, so no package can be installed"))
            .remedy("Install python3-venv, or uv."),
        Err(cause) => Verdict::Warning
            .of("python", format!("python3 {cause}"))
            .remedy("Install Python 3 and put it on PATH: code_interpreter needs it."),
    }
}

/// The error completes a sentence that starts with the program's name.
pub async fn output_of(keepers: &Keepers, program: &Path, args: &[&str]) -> Result<String, String> {
    finish(keepers.output_of(program, args)).await
}

async fn finish(run: impl Future<Output = std::io::Result<(Exit, String)>>) -> Result<String, String> {
    match tokio::time::timeout(PROGRAM_TIME_LIMIT, run).await {
        Ok(Ok((Exit::Code(0), output))) => Ok(one_line(&output, 200)),
        Ok(Ok((Exit::NotStarted(error), _))) => Err(format!("cannot be started: {error}")),
        Ok(Ok((_, output))) => Err(format!("fails: {}", one_line(&output, 200))),
        Ok(Err(error)) => Err(format!("cannot be started: {error}")),
        Err(_) => Err("does not answer".to_owned()),
    }
}

pub fn terminal(context: &Context) -> Finding {
    let env = &context.env;
    if !Tty::is_there(env) {
        return Verdict::Skipped.of("terminal", "none here, so no TUI; `hakase run` needs none");
    }
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(|name| env.get(name)).unwrap_or("unset");
    let detail = format!(
        "{}, locale {locale}, editor {}",
        env.get("TERM").unwrap_or("TERM is unset"),
        tui::editor(env)
    );
    match locale.to_lowercase().replace('-', "").contains("utf8") {
        true => Verdict::Ok.of("terminal", detail),
        false => Verdict::Warning
            .of("terminal", detail)
            .remedy("The TUI writes UTF-8. Set LANG to such a locale, as in C.UTF-8."),
    }
}
