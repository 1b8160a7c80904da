//! The errors and warnings that reading the settings can give.

/// A mistake in the settings that stops a run. The text is ready to be shown to the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

impl ConfigError {
    pub(super) const NO_PROVIDER: &str = "no provider is configured";

    /// Returns whether the only problem is that no provider is configured, which `hakase setup` fixes.
    pub fn wants_setup(&self) -> bool {
        self.0.starts_with(Self::NO_PROVIDER)
    }
}

/// Messages about settings that are odd, but do not stop a run.
#[derive(Default)]
pub struct Warnings(pub Vec<String>);

impl Warnings {
    /// Adds a warning unless it is there already. Models that share a server run into the same warnings.
    pub(super) fn push(&mut self, warning: String) {
        if !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }
}
