//! The settings for delivering the results and alerts of unattended work.

use std::time::Duration;

use secrecy::SecretString;

use super::channels::Channels;
use super::error::{ConfigError, Warnings};
use super::layers::{self, Sources};
use super::model;
use super::network::Network;
use super::notify::NotifyTarget;
use super::sandbox;
use super::secrets::Secrets;
use super::settings::Settings;
use crate::messages::SandboxConfig;

/// Everything that is needed to send a result or an alert to the user.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub notify_targets: Vec<NotifyTarget>,
    /// The command that is used if there are no `notify_targets`.
    pub alert_command: Option<String>,
    pub channels: Channels,
    pub smtp: Option<Smtp>,
    /// The value of `retry.base_delay_ms`, which scales the waits between attempts.
    pub base_delay: Duration,
    pub network: Network,
    pub secrets: Secrets,
    pub sandbox: SandboxConfig,
}

/// The server through which mail is sent.
#[derive(Clone, Debug)]
pub struct Smtp {
    pub host: String,
    pub port: u16,
    pub security: Security,
    /// The user name, with its password or the reason why that cannot be read. A missing password is no error here,
    /// so that the other targets still work.
    pub login: Option<(String, Result<SecretString, String>)>,
    pub from: Option<String>,
}

/// How the connection to the mail server is encrypted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Security {
    Tls,
    StartTls,
    None,
}

impl Delivery {
    /// Loads these settings alone. They need no model, so that a failure to find one can still be reported.
    pub fn load(sources: Sources, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        Self::resolve(&layers::load(sources, warnings)?, warnings)
    }

    /// Returns where the user is reached by default: `notify_targets`, or else `alert_command` and every channel that
    /// has an owner.
    pub fn targets(&self) -> Vec<NotifyTarget> {
        if !self.notify_targets.is_empty() {
            return self.notify_targets.clone();
        }
        let owned = self.channels.usable.iter().filter(|channel| !channel.owners.is_empty());
        let command = self.alert_command.clone().map(NotifyTarget::Command);
        command.into_iter().chain(owned.map(|channel| NotifyTarget::Channel(channel.kind))).collect()
    }

    /// Returns whether `alert_command` is the only default target.
    pub fn has_only_alert_command(&self) -> bool {
        self.notify_targets.is_empty() && matches!(self.targets().as_slice(), [NotifyTarget::Command(_)])
    }

    /// Describes where the user is reached by default. Returns `None` if no target is configured.
    pub fn default_targets(&self) -> Option<String> {
        if self.has_only_alert_command() {
            return Some("alert_command".to_owned());
        }
        let names: Vec<String> =
            self.targets().iter().map(|target| target.to_outbox_target().to_string()).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    pub(super) fn resolve(settings: &Settings, warnings: &mut Warnings) -> Result<Self, ConfigError> {
        Ok(Self {
            notify_targets: NotifyTarget::all(settings)?,
            alert_command: settings.text("alert_command").map(str::to_owned),
            channels: Channels::resolve(settings),
            smtp: settings.text("smtp.host").map(|host| Smtp::resolve(settings, host)),
            base_delay: model::base_delay(settings).max(Duration::from_millis(10)),
            network: Network::resolve(settings, warnings)?,
            secrets: Secrets::in_settings(settings),
            sandbox: sandbox::resolve(settings),
        })
    }
}

impl Smtp {
    fn resolve(settings: &Settings, host: &str) -> Self {
        let port: Option<u16> = settings.number("smtp.port");
        let is_local = host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let (security, usual_port) = match settings.text("smtp.security") {
            Some("tls") => (Security::Tls, 465),
            Some("none") => (Security::None, 25),
            None if port == Some(465) => (Security::Tls, 465),
            None if is_local => (Security::None, 25),
            _ => (Security::StartTls, 587),
        };
        let password = settings.secret("smtp.password").map_err(|error| error.to_string());
        let login = |name: &str| (name.to_owned(), password.map(|text| text.unwrap_or_default().into()));
        Self {
            host: host.to_owned(),
            port: port.unwrap_or(usual_port),
            security,
            login: settings.text("smtp.username").map(login),
            from: settings.text("smtp.from").map(str::to_owned),
        }
    }
}
