//! `hakase run`: runs one turn without the TUI, or hands it to the daemon.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::limits::LimitFlags;
use super::piped::{self, Pipe};
use super::{Context, Error, Result, exit_code, launch, prompt};
use crate::documents;
use crate::messages::{Limits, SessionId, Status};
use crate::service::{self, AttachedFile, FileSource, Planning, StartTurn, UserInput};

#[derive(clap::Args)]
pub struct Run {
    /// The task; `-` or nothing reads it from standard input. Input that is piped beside a task is attached to it
    prompt: Option<String>,
    /// Continue this session, or create it under this name
    #[arg(long, value_name = "ID")]
    pub(super) session: Option<SessionId>,
    /// Continue this folder's latest session
    #[arg(long = "continue", short, conflicts_with = "session")]
    pub(super) continues: bool,
    /// Send a text file or an image with the prompt; `-` attaches standard input
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Leave standard input alone, as in a shell loop that reads from it
    #[arg(long)]
    no_stdin: bool,
    /// Load this skill first, with the prompt as its arguments
    #[arg(long, value_name = "NAME")]
    skill: Vec<String>,
    /// Have this agent do the task; `hakase agents list` shows them
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Work on the branch hakase/ID in a checkout of its own, and leave this folder as it is
    #[arg(long)]
    worktree: bool,
    /// Change nothing, and print a plan
    #[arg(long, conflicts_with_all = ["verify", "approve_plan"])]
    plan: bool,
    /// Carry out the session's plan, or the edited one that is given as the prompt
    #[arg(long)]
    pub(super) approve_plan: bool,
    /// Print an answer that is JSON and fits this JSON Schema, or fail
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// Print events as JSON Lines
    #[arg(long)]
    pub(super) json: bool,
    /// Hand it to the daemon, which is started if need be, and print the session's name
    #[arg(long)]
    pub(super) detach: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Run {
    pub async fn execute(mut self, context: &Context) -> Result {
        let is_named = self.session.is_some();
        let mut id = self.session.take().unwrap_or_else(SessionId::random);
        let json = self.json;
        let run = async {
            if self.continues || (self.approve_plan && !is_named) {
                id = context.latest_session_in(&context.current_folder()?)?.id;
            }
            self.run(context, &id).await
        };
        run.await.inspect_err(|error| launch::report_failure(json, &id, error))
    }

    /// Reads the prompt and its files. It also returns standard input, if more may come from there.
    pub(super) async fn into_request(self, id: &SessionId) -> Result<(StartTurn, Option<Pipe>)> {
        let (text, mut pipe) = self.read_prompt()?;
        let mut input = UserInput::with_skills(&text, &self.skill);
        input.files = self.attach.iter().map(|path| attached_file(path)).collect::<Result<_>>()?;
        if let Some(pipe) = &mut pipe {
            input.files.extend(pipe.read_initial().await.map(piped::as_file));
        }
        let request = StartTurn {
            session: id.clone(),
            workspace: ".".into(),
            input,
            limits: Limits {
                output_schema: self.output_schema.as_deref().map(read_schema).transpose()?,
                ..self.limits.into()
            },
            planning: match (self.plan, self.approve_plan) {
                (true, _) => Planning::Propose,
                (_, true) => Planning::Approve,
                _ => Planning::None,
            },
            agent: self.agent,
            uses_worktree: self.worktree,
        };
        Ok((request, pipe))
    }

    async fn run(self, context: &Context, id: &SessionId) -> Result {
        let Self { json, detach, plan, .. } = self;
        let has_attachments = !self.attach.is_empty();
        let (request, mut pipe) = self.into_request(id).await?;
        let mention_attach_flag = |error| match error {
            service::Error::Attachment(problem) if has_attachments => {
                Error::Usage(format!("--attach: {problem}"))
            }
            error => error.into(),
        };

        if detach {
            let started = launch::with_workspace_confirmation(context, async || {
                context.start_detached(request.clone()).await
            })
            .await?;
            let detached = started.map_err(mention_attach_flag)?;
            if let Some(pipe) = pipe {
                pipe.warn_if_unread(context);
            }
            return launch::report_detached(context, &detached, json);
        }
        let started =
            launch::with_workspace_confirmation(context, async || context.start_turn(request.clone()).await)
                .await?;
        let turn = started.map_err(mention_attach_flag)?;
        drop(request);
        context.mention_import(&context.session(id)?.workspace);
        let secrets = turn.config().secrets.clone();
        let late_input = async {
            match &mut pipe {
                Some(pipe) => pipe.forward(context, id, &secrets).await,
                None => std::future::pending().await,
            }
        };
        let outcome = tokio::select! {
            outcome = launch::run(context, turn, json) => outcome?,
            never = late_input => match never {},
        };
        if let Some(pipe) = pipe.filter(|_| outcome.status() == Status::Completed) {
            pipe.warn_if_unread(context);
            if context.session(id)?.status == Status::Paused {
                context
                    .warn(&format!("a message came after the answer; `hakase resume {id}` goes on with it"));
            }
        }
        if plan && !json && outcome.status() == Status::Completed {
            context.note(&format!(
                "nothing was changed; `hakase run --session {id} --approve-plan` carries this plan out"
            ));
        }
        if outcome.status() != Status::Interrupted {
            context.apply_retention().await;
        }
        Ok(exit_code(&outcome))
    }

    /// Returns the prompt. It also opens standard input as a pipe, unless the prompt or `--attach -` reads
    /// that, or `--no-stdin` is given.
    fn read_prompt(&self) -> Result<(String, Option<Pipe>)> {
        let is_only_skill = self.prompt.is_none() && !self.skill.is_empty();
        if (is_only_skill && self.no_stdin) || (self.approve_plan && self.prompt.is_none()) {
            return Ok((String::new(), None));
        }
        let is_prompt_piped = self.prompt.as_deref().is_none_or(|text| text == "-");
        let attached = self.attach.iter().filter(|path| is_standard_input(path)).count();
        let readers = attached + usize::from(is_prompt_piped);
        if readers > 0 && self.no_stdin {
            return Err(Error::Usage(
                "with --no-stdin, give the prompt as an argument, and attach only files".to_owned(),
            ));
        } else if readers > 1 {
            let example = "git diff | hakase run review";
            return Err(Error::Usage(format!(
                "standard input can be read once; give the prompt as in `{example}`"
            )));
        }
        let prompt = match self.skill.is_empty() {
            true => prompt::read(self.prompt.clone(), "hakase run \"your task\"")?,
            false => prompt::read_allowing_empty(self.prompt.clone())?,
        };
        Ok((prompt, (readers == 0 && !self.no_stdin).then(Pipe::open).flatten()))
    }
}

fn read_schema(path: &Path) -> Result<String> {
    const MAX_BYTES: u64 = 256 << 10;
    let unreadable =
        |error| Error::Usage(format!("--output-schema: {} cannot be read: {error}", path.display()));
    documents::read(path, MAX_BYTES).map_err(unreadable)
}

fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

fn attached_file(path: &Path) -> Result<AttachedFile> {
    if is_standard_input(path) && io::stdin().is_terminal() {
        return Err(Error::Usage(format!("--attach: {} cannot be read: nothing is piped in", piped::NAME)));
    } else if is_standard_input(path) {
        let bytes = FileSource::read_from(io::stdin());
        return Ok(piped::as_file(
            bytes.map_err(|error| {
                Error::Usage(format!("--attach: {} cannot be read: {error}", piped::NAME))
            })?,
        ));
    }
    Ok(AttachedFile { name: path.to_string_lossy().into_owned(), source: FileSource::Path(path.to_owned()) })
}
