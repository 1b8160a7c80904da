//! Runs one hook, as a process or as an HTTP request, within its time limit.
//!
//! A hook is the user's own program, so it runs outside the sandbox unless it runs the project's code, which is the
//! agent's. Like every child process, it gets no secrets.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::CONTENT_TYPE;

use super::answer;
use super::launch::{Confinement, Launch};
use crate::config::{
    Config, Environment, Home, HookConfinement, Secrets, have_scripts_changed, trusted_copy,
};
use crate::messages::text::duration;
use crate::messages::{Hook, HookAction, HookAnswer, HookEvent};
use crate::sandbox::{Captured, KeeperPool, PathPolicy, ProcessSpec, Sandbox};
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
    sandbox: Arc<Sandbox>,
    confinement: HookConfinement,
    /// The folder for the files that hold the hooks' input.
    folder: PathBuf,
}

impl Executor {
    pub fn new(config: &Config, env: &Environment, sandbox: Arc<Sandbox>, folder: PathBuf) -> Self {
        Self {
            keeper_pool: KeeperPool::new(env, &config.secrets)
                .with_passed_variables(env, &config.turn_config.sandbox),
            clients: Clients::for_service(&config.network),
            secrets: config.secrets.clone(),
            env: env.clone(),
            confinement: config.hook_confinement,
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
            let Some(launch) = self.launch(hook) else {
                return answer::of_failure(
                    hook,
                    "was not run, since the worktree lacks its trusted scripts".to_owned(),
                );
            };
            let ran = self.run_process(hook, launch, input).await;
            ran.unwrap_or_else(|error| answer::of_failure(hook, format!("could not be started: {error}")))
        };
        let limit = Duration::from_millis(hook.timeout_ms);
        let timed_out = |_| answer::of_failure(hook, format!("timed out after {}", duration(limit)));
        tokio::time::timeout(limit, work).await.unwrap_or_else(timed_out)
    }

    /// Returns `None` for a hook that cannot run in this worktree.
    fn launch(&self, hook: &Hook) -> Option<Launch> {
        let mut trusted = hook.trusted_scripts.clone();
        if let Some((scripts, worktree)) = trusted.as_mut().zip(self.sandbox.worktree.as_ref()) {
            match trusted_copy(scripts, &worktree.counterpart(&scripts.project, &worktree.origin)) {
                Some(copy) => *scripts = copy,
                // A guard then runs from the user's own folder, so that the agent cannot lift it.
                None if hook.event == HookEvent::PreToolUse => {}
                None => return None,
            }
        }
        let mut launch = Launch::of(hook, trusted.as_ref(), &self.sandbox.paths, &self.env, self.confinement);
        if let Some(worktree) = self.sandbox.worktree.as_ref().filter(|_| launch.confinement.is_some()) {
            launch.folder = worktree.counterpart(&launch.folder, &worktree.origin);
        }
        Some(launch)
    }

    /// Runs the process under a keeper, which ends it and all that it has started if this future is dropped.
    async fn run_process(&self, hook: &Hook, launch: Launch, input: &str) -> io::Result<HookAnswer> {
        let Launch { words, folder, variables, confinement } = launch;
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
        let Captured { exit, stragglers, stdout, stderr } = match &confinement {
            None => self.keeper_pool.capture(&spec, MAX_OUTPUT_BYTES).await?,
            Some(Confinement { readable, logs }) => {
                let open = |paths: PathPolicy| {
                    let paths = paths.with_read_roots(readable.iter().cloned().chain([self.folder.clone()]));
                    data_folder.iter().chain(logs).fold(paths, |paths, place| paths.with_write_root(place))
                };
                let permit = self.sandbox.permit(&[]).with_paths(open).into();
                self.sandbox.run_guarded(&self.keeper_pool, spec, &permit, MAX_OUTPUT_BYTES).await?
            }
        };
        let mut answer = answer::of_exit(hook, &exit, &self.text(&stdout), &self.text(&stderr));
        if confinement.is_some() {
            answer = answer::in_sandbox(hook, answer, &self.text(&stderr));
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
