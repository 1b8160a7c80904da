//! Decides how a hook's process starts: with which words and variables, in which folder, and whether in the sandbox.

use std::path::{Path, PathBuf};

use super::project_code::{Reach, Surroundings};
use crate::config::{Environment, HookConfinement, fill_variables, script_files};
use crate::messages::{Hook, HookAction, TrustedScripts};
use crate::sandbox::{PathPolicy, shell};

const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";

pub struct Launch {
    pub words: Vec<String>,
    pub folder: PathBuf,
    pub variables: Vec<(String, String)>,
    /// It is `None` for a hook that runs outside the sandbox.
    pub confinement: Option<Confinement>,
}

/// The user's files that a hook in the sandbox needs beyond what any command can reach.
pub struct Confinement {
    pub readable: Vec<PathBuf>,
    /// The files to which it sends its output.
    pub logs: Vec<PathBuf>,
}

/// Returns whether a hook would run in the sandbox, as its scripts are now.
pub fn runs_in_sandbox(hook: &Hook, paths: &PathPolicy, env: &Environment, setting: HookConfinement) -> bool {
    let is_process = !matches!(hook.action, HookAction::Http { .. });
    is_process && Launch::of(hook, hook.trusted_scripts.as_ref(), paths, env, setting).confinement.is_some()
}

impl Launch {
    /// `trusted` is for a project's hook, whose relative paths name its scripts from the project's folder.
    pub fn of(
        hook: &Hook,
        trusted: Option<&TrustedScripts>,
        paths: &PathPolicy,
        env: &Environment,
        setting: HookConfinement,
    ) -> Self {
        let folder = trusted.map_or(paths.workspace(), |scripts| &scripts.project).to_owned();
        let mut variables = hook.variables.clone();
        variables.retain(|(name, _)| name != PROJECT_VARIABLE);
        variables.push((PROJECT_VARIABLE.to_owned(), folder.display().to_string()));
        if runs_only_inline_python(&hook.action.text()) {
            variables.push(("PYTHONSAFEPATH".to_owned(), "1".to_owned()));
        }
        let (words, line) = match &hook.action {
            HookAction::Program(words) => {
                let words: Vec<String> = words.iter().map(|word| fill_variables(word, &variables)).collect();
                let line = Vec::from_iter(words.iter().map(|word| shell::quote(word))).join(" ");
                (words, line)
            }
            action => {
                let shell = if env.programs("bash").next().is_some() { "bash" } else { "sh" };
                (vec![shell.to_owned(), "-c".to_owned(), action.text()], action.text())
            }
        };
        let home = env.user_home().map(|home| ("HOME".to_owned(), home.display().to_string()));
        let known_variables: Vec<_> = variables.iter().cloned().chain(home).collect();
        let trusted = trusted.map(script_files).unwrap_or_default();
        let is_agents = |path: &Path| {
            (path.starts_with(paths.workspace()) || paths.may_change(path))
                && !trusted.iter().any(|script| script == path)
        };
        let reach = Reach::of(
            &line,
            &Surroundings { folder: &folder, variables: &known_variables, is_agents: &is_agents },
        );
        let is_confined = match setting {
            HookConfinement::Auto => reach.runs_project_code,
            HookConfinement::Always => true,
            HookConfinement::Never => false,
        };
        Self { words, folder, variables, confinement: is_confined.then(|| Confinement::of(reach, paths)) }
    }
}

impl Confinement {
    /// The project's code can reach these files too, so no secret is among them. Neither is a file of the project, since
    /// the agent could have made that a link to any other.
    fn of(Reach { scripts, named_files, outputs, .. }: Reach, paths: &PathPolicy) -> Self {
        let may_open = |path: &PathBuf| {
            let is_harmless = |real: PathBuf| !paths.is_closed(&real) && !paths.is_secret(&real);
            !path.starts_with(paths.workspace())
                && !paths.may_change(path)
                && path.canonicalize().is_ok_and(is_harmless)
        };
        // A script may import the others in its folder of hooks.
        let with_neighbours = |script: &PathBuf| {
            script.ancestors().find(|folder| folder.ends_with("hooks")).unwrap_or(script).to_owned()
        };
        let scripts = scripts.iter().filter(|script| may_open(script)).map(with_neighbours);
        Self {
            readable: scripts.chain(named_files.into_iter().filter(may_open)).collect(),
            logs: outputs.into_iter().filter(may_open).collect(),
        }
    }
}

/// Returns whether a line runs Python code that stands in the line itself. Python would import modules such as `json`
/// from the workspace first, where the agent can plant them. A script needs that search for the files beside it.
fn runs_only_inline_python(line: &str) -> bool {
    line.contains("python") && (line.contains(" -c") || line.contains("json.tool")) && !line.contains(".py")
}
