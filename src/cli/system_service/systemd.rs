//! The service as a user unit of systemd.

use std::path::PathBuf;

use super::{ServiceManager, Unit, run};
use crate::cli::{Context, Error, Result};
use crate::config::Environment;

pub struct Systemd;

impl ServiceManager for Systemd {
    const NAME: &str = "systemd";

    fn file(env: &Environment, name: &str) -> Option<PathBuf> {
        Some(env.config_home()?.join(format!("systemd/user/{name}.service")))
    }

    fn definition(_: &Context, _: &Unit, command: &[String], variables: &[(&str, String)]) -> String {
        let is_plain =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        // systemd expands variables in the arguments, but not in the program's path.
        let word = |(index, word): (usize, &String)| match index {
            0 => quoted(word),
            _ if is_plain(word) => word.clone(),
            _ => quoted(word).replace('$', "$$"),
        };
        let command: Vec<String> = command.iter().enumerate().map(word).collect();
        let variables: String = variables.iter().map(|(name, value)| Self::variable(name, value)).collect();
        format!(include_str!("hakase.service"), command = command.join(" "), variables = variables.trim_end())
    }

    fn variable(name: &str, value: &str) -> String {
        format!("Environment={}\n", quoted(&format!("{name}={value}")))
    }

    async fn prepare(context: &Context) -> std::result::Result<(), String> {
        systemctl(context, &["daemon-reload"]).await.map(drop)
    }

    async fn start(context: &Context, unit: &Unit) -> Result<Vec<String>> {
        let name = &full_name(unit);
        let started = systemctl(context, &["enable", "--now", name]).await;
        started.map_err(|cause| Error::Failed(format!("systemd did not start {name}: {cause}")))?;
        let state = systemctl(context, &["is-active", name]).await;
        state.map_err(|state| {
            Error::Failed(format!("{name} is {state}; `journalctl --user -u {name}` says why"))
        })?;
        let linger = match run(context, "loginctl", &["enable-linger"]).await {
            Ok(_) => "Linger is on, so it runs from boot, also while you are logged out.".to_owned(),
            Err(cause) => format!(
                "It stops when you log out, since linger is off ({cause}). Run: sudo loginctl enable-linger $USER"
            ),
        };
        Ok(vec![format!("{name} is enabled and started. Its log: journalctl --user -u {name}"), linger])
    }

    async fn stop(context: &Context, unit: &Unit) {
        let _ = systemctl(context, &["disable", "--now", &full_name(unit)]).await;
    }

    async fn status(context: &Context, unit: &Unit) -> Vec<String> {
        let state = systemctl(context, &["is-active", &full_name(unit)]).await.unwrap_or_else(|state| state);
        let mut lines = vec![format!("{} is installed. systemd says: {state}", unit.file.display())];
        let user = rustix::process::getuid().as_raw().to_string();
        lines.extend(run(context, "loginctl", &["show-user", &user, "--property=Linger"]).await.ok());
        lines
    }
}

fn full_name(unit: &Unit) -> String {
    format!("{}.service", unit.name)
}

async fn systemctl(context: &Context, args: &[&str]) -> std::result::Result<String, String> {
    run(context, "systemctl", &[&["--user"], args].concat()).await
}

/// Quotes text as one word of a unit file, in which systemd expands no specifiers.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '%' => "%%".to_owned(),
        c if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        c => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
