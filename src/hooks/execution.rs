//! Runs one hook, as a process or as an HTTP request, within its time limit.
//!
//! A hook is the user's own program, so it runs outside the sandbox. Like every child process, it gets no secrets.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::CONTENT_TYPE;

use super::answer;
use crate::config::{Config, Environment, Home, Secrets, fill_variables, have_scripts_changed};
use crate::messages::text::duration;
use crate::messages::{Hook, HookAction, HookAnswer};
use crate::sandbox::{KeeperPool, Output, ProcessSpec, Stream};
use crate::web::{Clients, read_body, root_cause};

/// The most bytes that are kept of each of a hook's outputs.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// This runs its arguments with the file that `$0` names as their standard input.
const WITH_INPUT: &str = r#"exec "$@" < "$0""#;

pub struct Executor {
    keeper_pool: KeeperPool,
    clients: Clients,
    secrets: Secrets,
    env: Environment,
    workspace: PathBuf,
    /// The folder for the files that hold the hooks' input.
    folder: PathBuf,
}

impl Executor {
    pub fn new(config: &Config, env: &Environment, workspace: PathBuf, folder: PathBuf) -> Self {
        Self {
            keeper_pool: KeeperPool::new(env, &config.secrets)
                .with_passed_variables(env, &config.turn_config.sandbox),
            clients: Clients::for_service(&config.network),
            secrets: config.secrets.clone(),
            env: env.clone(),
            workspace,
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
        let mut variables = vec![("CLAUDE_PROJECT_DIR".to_owned(), self.workspace.display().to_string())];
        variables.retain(|(name, _)| hook.variables.iter().all(|(own, _)| own != name));
        variables.extend(hook.variables.iter().cloned());
        if runs_only_inline_python(&hook.action.text()) {
            variables.push(("PYTHONSAFEPATH".to_owned(), "1".to_owned()));
        }
        let work = async {
            let words = match &hook.action {
                HookAction::Http { url, headers, variables } => {
                    return self.post(hook, url, headers, variables, input).await;
                }
                HookAction::Program(words) => {
                    words.iter().map(|word| fill_variables(word, &variables)).collect()
                }
                HookAction::Shell(line) => {
                    let shell = if self.env.programs("bash").next().is_some() { "bash" } else { "sh" };
                    vec![shell.to_owned(), "-c".to_owned(), line.clone()]
                }
            };
            let ran = self.run_process(hook, words, variables, input).await;
            ran.unwrap_or_else(|error| answer::of_failure(hook, format!("could not be started: {error}")))
        };
        let limit = Duration::from_millis(hook.timeout_ms);
        let timed_out = |_| answer::of_failure(hook, format!("timed out after {}", duration(limit)));
        tokio::time::timeout(limit, work).await.unwrap_or_else(timed_out)
    }

    /// Runs the process under a keeper, which ends it and all that it has started if this future is dropped.
    async fn run_process(
        &self,
        hook: &Hook,
        words: Vec<String>,
        variables: Vec<(String, String)>,
        input: &str,
    ) -> io::Result<HookAnswer> {
        Home::create_private(&self.folder)?;
        if let Some((_, data)) = variables.iter().find(|(name, _)| name == "PLUGIN_DATA") {
            Home::create_private(data.as_ref())?;
        }
        let mut input_file = tempfile::NamedTempFile::new_in(&self.folder)?;
        input_file.write_all(input.as_bytes())?;
        let spec = ProcessSpec {
            program: "/bin/sh".into(),
            args: [
                vec!["-c".to_owned(), WITH_INPUT.to_owned(), input_file.path().display().to_string()],
                words,
            ]
            .concat(),
            // A project's hook was trusted with the scripts that its relative paths name from the project's folder.
            folder: hook.trusted_scripts.as_ref().map_or(&self.workspace, |scripts| &scripts.project).clone(),
            env: variables,
            ..ProcessSpec::default()
        };
        let mut process = self.keeper_pool.start(&spec, false).await?;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        loop {
            match process.next().await {
                Output::Printed(stream, bytes) => {
                    let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
                    kept.extend(bytes.iter().take(MAX_OUTPUT_BYTES.saturating_sub(kept.len())));
                }
                Output::Ended { exit, stragglers } => {
                    let mut answer = answer::of_exit(hook, &exit, &self.text(&stdout), &self.text(&stderr));
                    if stragglers > 0 && answer.message.is_empty() {
                        answer.message = format!(
                            "what {} left running was ended with it; in place of a final &, give the hook \"async\": true",
                            hook.origin
                        );
                    }
                    return Ok(answer);
                }
            }
        }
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

/// Returns whether a line runs Python code that stands in the line itself. Python would import modules such as `json`
/// from the workspace first, where the agent can plant them. A script needs that search for the files beside it.
fn runs_only_inline_python(line: &str) -> bool {
    line.contains("python") && (line.contains(" -c") || line.contains("json.tool")) && !line.contains(".py")
}
