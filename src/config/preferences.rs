//! The settings of the TUI, which it needs even where the others cannot be used.

use super::error::{ConfigError, Warnings};
use super::home::Home;
use super::json_edit;
use super::layers::{self, Sources};
use super::read::text_or_nothing;
use super::settings::Settings;

/// How the TUI looks, and whether it notifies the user.
#[derive(Clone, Debug)]
pub struct Preferences {
    pub theme: Option<String>,
    pub shows_thinking: bool,
    /// Whether the TUI rings the bell and shows a desktop notification.
    pub notifies: bool,
}

impl Preferences {
    /// Loads the preferences, or returns the defaults if the settings cannot be read.
    pub fn load(sources: Sources) -> Self {
        let settings = layers::load(sources, &mut Warnings::default());
        let settings = settings.unwrap_or_else(|_| Settings::empty(sources.env));
        Self {
            theme: settings.text("theme").map(str::to_owned),
            shows_thinking: settings.is_on("show_thinking"),
            notifies: settings.switch("notify").unwrap_or(true),
        }
    }

    /// Returns the text of the home config with this theme set, and everything else as it was written.
    pub fn with_theme(home: &Home, theme: &str) -> Result<String, ConfigError> {
        json_edit::edit(&text_or_nothing(&home.config_file())?, &[("theme", Some(theme))])
    }
}
