//! The process's environment variables, and the expansion of `~` and `${VAR}` in settings.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::read::text_or_nothing;
use super::secret_values::random_parts;

/// A snapshot of the environment variables, which is taken once and then passed down.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    /// Why [`Self::with_file`] could not read its file. While this is set, loading the settings fails.
    pub(super) file_error: Option<String>,
}

impl Environment {
    pub fn of_this_process() -> Self {
        std::env::vars_os().collect()
    }

    /// Sets `HAKASE_HOME` to this folder, if one is given.
    pub fn with_home(mut self, home: Option<PathBuf>) -> Self {
        if let Some(home) = home {
            self.variables.insert("HAKASE_HOME".into(), home.into());
        }
        self
    }

    /// Returns a copy that has only the named variables.
    pub fn with_only(&self, names: &[&str]) -> Self {
        self.iter()
            .filter(|(name, _)| names.iter().any(|kept| name == kept))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// Returns a copy with the `NAME=value` lines of a file added. A variable that is already set keeps its value,
    /// and a missing file adds nothing.
    ///
    /// A value is taken literally, apart from one pair of quotes around it. A dotenv parser would expand `$`, and
    /// so silently change a password that contains one.
    pub fn with_file(&self, path: &Path) -> Self {
        let mut env = self.clone();
        let text = match text_or_nothing(path) {
            Ok(text) => text,
            Err(error) => {
                env.file_error = Some(error.to_string());
                return env;
            }
        };
        for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let Some((name, value)) = line.split_once('=') else { continue };
            let name = name.trim().trim_start_matches("export ").trim();
            let value = value.trim();
            let unquoted =
                ['"', '\''].into_iter().find_map(|mark| value.strip_prefix(mark)?.strip_suffix(mark));
            env.variables.entry(name.into()).or_insert_with(|| unquoted.unwrap_or(value).into());
        }
        env
    }

    /// Returns a variable's value. An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(std::ffi::OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.variables.iter()
    }

    /// Returns the folders of `PATH`, without the relative ones.
    pub fn path(&self) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.get("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute())
    }

    /// Returns every file of this name on `PATH`, in order.
    pub fn programs(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.path().map(move |folder| folder.join(name)).filter(|program| program.is_file())
    }

    /// Returns `$XDG_CONFIG_HOME`, or else `~/.config`.
    pub fn config_home(&self) -> Option<PathBuf> {
        self.get("XDG_CONFIG_HOME")
            .map(|path| self.expand_tilde(path))
            .or_else(|| Some(self.user_home()?.join(".config")))
    }

    pub fn user_home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from).or_else(std::env::home_dir)
    }

    /// Replaces a leading `~` in a path with the user's home folder.
    pub fn expand_tilde(&self, path: impl AsRef<Path>) -> PathBuf {
        match (path.as_ref().strip_prefix("~"), self.user_home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.as_ref().to_owned(),
        }
    }

    /// Expands `~` at the start of a program's argument, or at the start of the value in `--option=value`.
    pub(super) fn expand_tilde_in_argument(&self, argument: &str) -> String {
        let home = self.user_home();
        let expand = |word: &str| {
            let rest = word.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some(format!("{}{rest}", home.as_ref()?.display()))
        };
        let in_option = || {
            let (option, value) = argument.split_once('=').filter(|(option, _)| !option.contains(' '))?;
            Some(format!("{option}={}", expand(value)?))
        };
        expand(argument).or_else(in_option).unwrap_or_else(|| argument.to_owned())
    }
}

impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<I: IntoIterator<Item = (OsString, OsString)>>(variables: I) -> Self {
        Self { variables: variables.into_iter().collect(), file_error: None }
    }
}

/// Fills in the variables in a key or a password, and fails if one is not set. The error completes a sentence that
/// starts with the setting.
pub(super) fn expand_secret(text: &str, env: &Environment) -> Result<String, String> {
    let mut unset = Vec::new();
    let expanded = expand_variables(text, env, &mut unset);
    let Some(name) = unset.first() else { return Ok(expanded) };
    // What stands between the braces may be the key itself, which no message repeats.
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_:".contains(c))
        && random_parts(name).next().is_none();
    let variable = if is_name { format!("${{{name}}}") } else { "a variable".to_owned() };
    Err(format!("uses {variable}, which is not set; export it or, for the daemon, put it in daemon.env"))
}

/// Replaces `${NAME}` and `${NAME:-default}`. A variable that is not set gives nothing, and is added to `unset`.
pub(super) fn expand_variables(text: &str, env: &Environment, unset: &mut Vec<String>) -> String {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let Some((inside, rest)) = piece.split_once('}') else {
            expanded.extend(["${", piece]);
            continue;
        };
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
        let value = env.get(name.trim_start_matches("env:")).or(default);
        if value.is_none() {
            unset.push(name.to_owned());
        }
        expanded.extend([value.unwrap_or_default(), rest]);
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_in_a_file_of_variables_is_taken_literally() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "A=pa$sword\nexport B=\"pa$s word\"\nC=a #b\n").unwrap();
        let env = Environment::default().with_file(file.path());
        assert_eq!(["A", "B", "C"].map(|name| env.get(name)), ["pa$sword", "pa$s word", "a #b"].map(Some));
    }
}
