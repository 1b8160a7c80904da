//! The settings of the TUI, which it needs even where the others cannot be used.

use super::{ConfigError, Home, Settings, Sources, Warnings, config_edit};

#[derive(Clone, Debug)]
pub struct Preferences {
    pub theme: Option<String>,
    pub shows_thinking: bool,
    /// With a bell and a desktop notice.
    pub notifies: bool,
}

impl Preferences {
    pub fn load(sources: Sources) -> Self {
        let settings = Settings::load(sources, &mut Warnings::default());
        let settings = settings.unwrap_or_else(|_| Settings::empty(sources.env));
        Self {
            theme: settings.text("theme").map(str::to_owned),
            shows_thinking: settings.is_on("show_thinking"),
            notifies: settings.switch("notify").unwrap_or(true),
        }
    }

    /// The home config with this theme, and with all else as it was written.
    pub fn with_theme(home: &Home, theme: &str) -> Result<String, ConfigError> {
        config_edit::edit(&config_edit::home_text(home)?, &[("theme", Some(theme))])
    }
}
