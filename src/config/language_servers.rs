//! The language servers: those in the setting `lsp`, and the usual ones that are on `PATH`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::environment::Environment;
use super::error::Warnings;
use super::settings::{Settings, Value};

/// A server, in the form of Claude Code's `.lsp.json`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LanguageServerConfig {
    #[serde(skip)]
    pub name: String,
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    pub extension_to_language: BTreeMap<String, String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub initialization_options: Json,
    /// What the server gets when it asks for its configuration.
    #[serde(default)]
    pub settings: Json,
}

/// The setting `lsp`. A name that is set to `false` has no server.
#[derive(Clone, Debug, Default)]
pub struct LanguageServerSettings(BTreeMap<String, Option<LanguageServerConfig>>);

/// For each name, the command lines that are looked for in turn, and the file endings with their languages.
const USUAL: [(&str, &[&str], &str); 5] = [
    ("rust", &["rust-analyzer"], "rs:rust"),
    (
        "python",
        &[
            "basedpyright-langserver --stdio",
            "pyright-langserver --stdio",
            "ty server",
            "pylsp",
            "ruff server",
        ],
        "py:python pyi:python",
    ),
    (
        "typescript",
        &["typescript-language-server --stdio"],
        "ts:typescript mts:typescript cts:typescript tsx:typescriptreact js:javascript mjs:javascript cjs:javascript jsx:javascriptreact",
    ),
    ("go", &["gopls"], "go:go"),
    ("c", &["clangd"], "c:c h:c cc:cpp cpp:cpp cxx:cpp hpp:cpp"),
];

impl LanguageServerConfig {
    /// Returns the language of a file, if this server is for it.
    pub fn language_of(&self, path: &Path) -> Option<&str> {
        let ending = path.extension()?.to_str()?;
        let fits =
            |(listed, _): &(&String, &String)| listed.trim_start_matches('.').eq_ignore_ascii_case(ending);
        self.extension_to_language.iter().find(fits).map(|(_, language)| language.as_str())
    }
}

impl LanguageServerSettings {
    /// Reads the setting. A later layer replaces the server of the same name, and a wrong entry costs only itself.
    pub(super) fn resolve(settings: &Settings, warnings: &mut Warnings) -> Self {
        let mut by_name = BTreeMap::new();
        for setting in settings.layers("lsp") {
            let Value::Object(entries) = &setting.value else { continue };
            for (name, written) in entries {
                let server =
                    (*written != false).then(|| LanguageServerConfig::deserialize(written)).transpose();
                let server = server.unwrap_or_else(|problem| {
                    warnings.push(format!(
                        "{}: the language server \"{name}\" is left out: {problem}",
                        setting.origin
                    ));
                    None
                });
                by_name.insert(
                    name.clone(),
                    server.map(|server| LanguageServerConfig { name: name.clone(), ..server }),
                );
            }
        }
        Self(by_name)
    }

    /// Returns the user's servers, followed by the usual ones that are installed and that the setting does not name.
    pub fn servers(&self, env: &Environment) -> Vec<LanguageServerConfig> {
        let mut servers: Vec<LanguageServerConfig> = self.0.values().flatten().cloned().collect();
        for (name, lines, endings) in USUAL.into_iter().filter(|(name, ..)| !self.0.contains_key(*name)) {
            let mut candidates =
                lines.iter().map(|line| line.split(' ').map(str::to_owned).collect::<Vec<_>>());
            let Some(mut words) = candidates.find(|words| is_installed(&words[0], env)) else {
                continue;
            };
            let endings = endings.split(' ').filter_map(|pair| pair.split_once(':'));
            // A server cannot write in the workspace, so rust-analyzer is told not to build.
            let no_builds = json!({"checkOnSave": false, "cargo": {"buildScripts": {"enable": false}}, "procMacro": {"enable": false}});
            servers.push(LanguageServerConfig {
                name: name.to_owned(),
                command: words.remove(0),
                args: words,
                extension_to_language: endings
                    .map(|(ending, language)| (ending.to_owned(), language.to_owned()))
                    .collect(),
                initialization_options: if name == "rust" { no_builds } else { Json::Null },
                ..LanguageServerConfig::default()
            });
        }
        servers
    }
}

/// Returns whether a program is on `PATH`. rustup puts a stub for rust-analyzer there even if no toolchain has it.
fn is_installed(program: &str, env: &Environment) -> bool {
    let Some(file) = env.programs(program).next() else { return false };
    let rustup_home =
        env.get("RUSTUP_HOME").map(PathBuf::from).or(env.user_home().map(|home| home.join(".rustup")));
    let is_in_a_toolchain = || {
        let mut toolchains =
            rustup_home.iter().flat_map(|home| fs::read_dir(home.join("toolchains"))).flatten().flatten();
        toolchains.any(|toolchain| toolchain.path().join("bin").join(program).is_file())
    };
    program != "rust-analyzer" || !file.with_file_name("rustup").is_file() || is_in_a_toolchain()
}
