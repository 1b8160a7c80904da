//! Runs one hook, as a process or as an HTTP request, within its time limit.
//!
//! A hook is the user's own program, so it runs outside the sandbox unless it runs the project's code, which is the
//! agent's. Like every child process, it gets no secrets.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::CONTENT_TYPE;

use super::answer;
use super::project_code::{Reach, Surroundings};
use crate::config::{
    Config, Environment, Home, HookConfinement, Secrets, Worktree, fill_variables, have_scripts_changed,
    script_files, trusted_copy,
};
use crate::messages::text::duration;
use crate::messages::{Hook, HookAction, HookAnswer, TrustedScripts};
use crate::sandbox::{Captured, KeeperPool, PathPolicy, ProcessSpec, Sandbox, SandboxBackend, shell};
use crate::web::{Clients, read_body, root_cause};

/// The most bytes that are kept of each of a hook's outputs.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// This runs its arguments with the file that `$0` names as their standard input.
const WITH_INPUT: &str = r#"exec "$@" < "$0""#;
const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";

pub struct Executor {
    keeper_pool: KeeperPool,
    clients: Clients,
    secrets: Secrets,
    env: Environment,
    sandbox: Arc<Sandbox>,
    confinement: HookConfinement,
    worktree: Option<Worktree>,
    /// The folder for the files that hold the hooks' input.
    folder: PathBuf,
}

/// Where and how a hook's process runs.
struct Launch {
    words: Vec<String>,
    folder: PathBuf,
    variables: Vec<(String, String)>,
    /// If the hook runs in the sandbox, this holds its own scripts.
    confined_scripts: Option<Vec<PathBuf>>,
}

impl Executor {
    pub fn new(
        config: &Config,
        env: &Environment,
        sandbox: Arc<Sandbox>,
        folder: PathBuf,
        home: &Home,
    ) -> Self {
        Self {
            keeper_pool: KeeperPool::new(env, &config.secrets)
                .with_passed_variables(env, &config.turn_config.sandbox),
            clients: Clients::for_service(&config.network),
            secrets: config.secrets.clone(),
            env: env.clone(),
            confinement: if sandbox.backend == SandboxBackend::Off {
                HookConfinement::Never
            } else {
                config.hook_confinement
            },
            worktree: Worktree::containing(home, sandbox.paths.workspace()),
            sandbox,
            folder,
        }
    }

    pub async fn run(&self, hook: &Hook, input: &str) -> HookAnswer {
        if hook.trusted_scripts.as_ref().is_some_and(have_scripts_changed) {
            return answer::of_failure(
                hook,
                "was not run, since its script has changed since `hakase trust`".to_owned(),
            );
        }
        let work = async {
            if let HookAction::Http { url, headers, variables } = &hook.action {
                return self.post(hook, url, headers, variables, input).await;
            }
            let ran = self.run_process(hook, self.launch(hook), input).await;
            ran.unwrap_or_else(|error| answer::of_failure(hook, format!("could not be started: {error}")))
        };
        let limit = Duration::from_millis(hook.timeout_ms);
        let timed_out = |_| answer::of_failure(hook, format!("timed out after {}", duration(limit)));
        tokio::time::timeout(limit, work).await.unwrap_or_else(timed_out)
    }

    fn launch(&self, hook: &Hook) -> Launch {
        let trusted = hook
            .trusted_scripts
            .as_ref()
            .map(|scripts| self.in_worktree(scripts).unwrap_or_else(|| scripts.clone()));
        // A project's hook was trusted with the scripts that its relative paths name from the project's folder.
        let mut folder =
            trusted.as_ref().map_or(self.sandbox.paths.workspace(), |scripts| &scripts.project).to_owned();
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
                let shell = if self.env.programs("bash").next().is_some() { "bash" } else { "sh" };
                (vec![shell.to_owned(), "-c".to_owned(), action.text()], action.text())
            }
        };
        let reach = self.reach(&line, &folder, &variables, trusted.as_ref());
        let is_confined = match self.confinement {
            HookConfinement::Auto => reach.runs_project_code,
            HookConfinement::Always => true,
            HookConfinement::Never => false,
        };
        if let Some(worktree) = self.worktree.as_ref().filter(|_| is_confined) {
            folder = worktree.counterpart(&folder, &worktree.origin);
        }
        Launch { words, folder, variables, confined_scripts: is_confined.then_some(reach.scripts) }
    }

    /// Returns a hook's scripts in the worktree, if there is one and they are the trusted ones. Otherwise those in the
    /// user's own folder run, so that the agent cannot change a guard.
    fn in_worktree(&self, scripts: &TrustedScripts) -> Option<TrustedScripts> {
        let worktree = self.worktree.as_ref()?;
        trusted_copy(scripts, &worktree.counterpart(&scripts.project, &worktree.origin))
    }

    fn reach(
        &self,
        line: &str,
        folder: &Path,
        variables: &[(String, String)],
        trusted: Option<&TrustedScripts>,
    ) -> Reach {
        let home = self.env.user_home().map(|home| ("HOME".to_owned(), home.display().to_string()));
        let variables: Vec<_> = variables.iter().cloned().chain(home).collect();
        let trusted = trusted.map(script_files).unwrap_or_default();
        let paths = &self.sandbox.paths;
        let is_agents = |path: &Path| {
            (path.starts_with(paths.workspace()) || paths.may_change(path))
                && !trusted.iter().any(|script| script == path)
        };
        Reach::of(line, &Surroundings { folder, variables: &variables, is_agents: &is_agents })
    }

    /// Runs the process under a keeper, which ends it and all that it has started if this future is dropped.
    async fn run_process(&self, hook: &Hook, launch: Launch, input: &str) -> io::Result<HookAnswer> {
        let Launch { words, folder, variables, confined_scripts } = launch;
        Home::create_private(&self.folder)?;
        let data_folder =
            variables.iter().find(|(name, _)| name == "PLUGIN_DATA").map(|(_, data)| PathBuf::from(data));
        data_folder.as_deref().map(Home::create_private).transpose()?;
        let mut input_file = tempfile::NamedTempFile::new_in(&self.folder)?;
        input_file.write_all(input.as_bytes())?;
        let lead = vec!["-c".to_owned(), WITH_INPUT.to_owned(), input_file.path().display().to_string()];
        let spec = ProcessSpec {
            program: "/bin/sh".into(),
            args: [lead, words].concat(),
            folder,
            env: variables,
            ..ProcessSpec::default()
        };
        let Captured { exit, stragglers, stdout, stderr } = match &confined_scripts {
            None => self.keeper_pool.capture(&spec, MAX_OUTPUT_BYTES).await?,
            Some(scripts) => {
                let open = |paths: PathPolicy| {
                    let paths = paths.with_read_roots(
                        scripts.iter().map(|script| home_of_script(script)).chain([self.folder.clone()]),
                    );
                    data_folder.iter().fold(paths, |paths, data| paths.with_write_root(data))
                };
                let permit = self.sandbox.permit(&[]).with_paths(open).into();
                self.sandbox.run_guarded(&self.keeper_pool, spec, &permit, MAX_OUTPUT_BYTES).await?
            }
        };
        let mut answer = answer::of_exit(hook, &exit, &self.text(&stdout), &self.text(&stderr));
        if let Some(failure) = answer.failure.as_mut().filter(|_| confined_scripts.is_some()) {
            *failure += " (it ran in the sandbox; see the setting \"sandbox.hooks\")";
        }
        if stragglers > 0 && answer.message.is_empty() {
            answer.message = format!(
                "what {} left running was ended with it; in place of a final &, give the hook \"async\": true",
                hook.origin
            );
        }
        Ok(answer)
    }

    /// Posts the input. A header may use only the variables that the hook lists.
    async fn post(
        &self,
        hook: &Hook,
        url: &str,
        headers: &[(String, String)],
        variables: &[String],
        input: &str,
    ) -> HookAnswer {
        let fill = |text: &str| {
            variables.iter().fold(text.to_owned(), |text, name| {
                let value = self.env.get(name).unwrap_or_default();
                text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
            })
        };
        let exchange = async {
            let url = Url::parse(url).map_err(|error| error.to_string())?;
            let mut request = self.clients.for_url(&url)?.post(url).header(CONTENT_TYPE, "application/json");
            for (name, value) in headers {
                request = request.header(name, fill(value));
            }
            let failed = |error: reqwest::Error| root_cause(&error.without_url());
            let response = request.body(input.to_owned()).send().await.map_err(failed)?;
            Ok::<_, String>((response.status(), read_body(response, MAX_OUTPUT_BYTES).await.map_err(failed)?))
        };
        match exchange.await {
            Ok((status, body)) if status.is_success() => answer::of_output(hook.event, &self.text(&body)),
            Ok((status, _)) => answer::of_error(hook, format!("was answered with {status}")),
            Err(cause) => answer::of_failure(hook, format!("could not be reached: {cause}")),
        }
    }

    fn text(&self, bytes: &[u8]) -> String {
        self.secrets.hide(&String::from_utf8_lossy(bytes)).into_owned()
    }
}

/// Returns the folder of hooks that a script lies in, since it may import the files there, or else the script itself.
fn home_of_script(script: &Path) -> PathBuf {
    script.ancestors().find(|folder| folder.ends_with("hooks")).unwrap_or(script).to_owned()
}

/// Returns whether a line runs Python code that stands in the line itself. Python would import modules such as `json`
/// from the workspace first, where the agent can plant them. A script needs that search for the files beside it.
fn runs_only_inline_python(line: &str) -> bool {
    line.contains("python") && (line.contains(" -c") || line.contains("json.tool")) && !line.contains(".py")
}
