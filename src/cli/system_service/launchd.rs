//! The service as a launch agent of launchd, on macOS.

use std::path::PathBuf;

use quick_xml::escape::escape;

use super::{ServiceManager, Unit, run};
use crate::cli::{Context, Error, Result};
use crate::config::{Environment, Home};
use crate::sandbox::daemon::log_file;

pub const PROGRAM: &str = "launchctl";

pub struct Launchd;

impl ServiceManager for Launchd {
    const NAME: &str = "launchd";

    fn file(env: &Environment, name: &str) -> Option<PathBuf> {
        Some(env.user_home()?.join(format!("Library/LaunchAgents/{name}.plist")))
    }

    fn definition(
        context: &Context,
        unit: &Unit,
        command: &[String],
        variables: &[(&str, String)],
    ) -> String {
        let arguments: String =
            command.iter().map(|word| format!("    <string>{}</string>\n", escape(word))).collect();
        let variables: String = variables.iter().map(|(name, value)| Self::variable(name, value)).collect();
        let log = escape(log_file(&context.home).display().to_string());
        format!(
            include_str!("hakase.plist"),
            label = unit.name,
            arguments = arguments,
            variables = variables,
            log = log
        )
    }

    fn variable(name: &str, value: &str) -> String {
        format!("    <key>{name}</key><string>{}</string>\n", escape(value))
    }

    /// Fails if the user is not logged in at the desktop, since launch agents run only then.
    async fn prepare(context: &Context) -> std::result::Result<(), String> {
        Home::create_private(&context.home.logs()).map_err(|error| error.to_string())?;
        run(context, PROGRAM, &["print-disabled", &domain()]).await.map(drop)
    }

    async fn start(context: &Context, unit: &Unit) -> Result<Vec<String>> {
        // launchd would otherwise keep the definition that it has loaded before, or refuse a service that was disabled.
        Self::stop(context, unit).await;
        let _ = run(context, PROGRAM, &["enable", &target(unit)]).await;
        let started = run(context, PROGRAM, &["bootstrap", &domain(), &unit.file.to_string_lossy()]).await;
        started.map_err(|cause| Error::Failed(format!("launchd did not start {}: {cause}", unit.name)))?;
        Ok(vec![
            format!("{} is loaded and started. Its log: {}", unit.name, log_file(&context.home).display()),
            "It runs whenever you are logged in, and not while the computer sleeps.".to_owned(),
        ])
    }

    async fn stop(context: &Context, unit: &Unit) {
        let _ = run(context, PROGRAM, &["bootout", &target(unit)]).await;
    }

    async fn status(context: &Context, unit: &Unit) -> Vec<String> {
        let state = match run(context, PROGRAM, &["print", &target(unit)]).await {
            Ok(_) => "has loaded it",
            Err(_) => "has not loaded it; `hakase service install` does that",
        };
        vec![format!("{} is installed. launchd {state}.", unit.file.display())]
    }
}

/// Returns launchd's name for this user's login session.
fn domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn target(unit: &Unit) -> String {
    format!("{}/{}", domain(), unit.name)
}
