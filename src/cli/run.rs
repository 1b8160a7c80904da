//! `hakase run`.

use std::path::PathBuf;

use super::limits::LimitFlags;
use super::piped::Pipe;
use super::{
    Context, Error, Result, attachments, exit_code, import, launch, library, prompt, prune, resume,
    unattended,
};
use crate::actors::{self, StopSource};
use crate::journal::Journal;
use crate::messages::{SessionId, Status};
use crate::ui::EventSink;

#[derive(clap::Args)]
pub struct Run {
    /// The task; `-` or nothing reads it from standard input. Input that is piped beside a task is attached to it
    prompt: Option<String>,
    /// Continue this session, or create it under this name
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Send a text file or an image with the prompt; `-` attaches standard input
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Leave standard input alone, as in a shell loop that reads from it
    #[arg(long)]
    no_stdin: bool,
    /// Load this skill first, with the prompt as its arguments
    #[arg(long, value_name = "NAME")]
    skill: Vec<String>,
    /// Print events as JSON Lines
    #[arg(long)]
    json: bool,
    /// Hand it to the daemon, which is started if need be, and print the session's name
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Run {
    pub async fn execute(mut self, context: &Context) -> Result {
        let (id, json) = (self.session.take().unwrap_or_else(SessionId::random), self.json);
        self.run(context, &id).await.inspect_err(|error| launch::report_failure(json, &id, error))
    }

    async fn run(self, context: &Context, id: &SessionId) -> Result {
        let (prompt, mut pipe) = self.read_prompt()?;
        let piped = match &mut pipe {
            Some(pipe) => pipe.start().await,
            None => None,
        };
        let journal = context.journal()?;
        let ownership = journal.own(id)?;
        let here = context.current_folder();
        let workspace = match journal.find_session(id)? {
            Some(earlier) if here.as_ref().is_ok_and(|here| *here == earlier.workspace) => earlier.workspace,
            Some(earlier) => {
                launch::check_workspace(&earlier)?;
                context.note(&format!("session {id} works in {}", earlier.workspace.display()));
                earlier.workspace
            }
            None => here?,
        };
        let mut config = launch::prepare(context, &workspace)?;
        import::mention(context, &journal, &workspace);
        config.terms.limits = self.limits.into_limits(&config.secrets).or(config.terms.limits);
        if self.detach {
            context.refuse_agents("run --detach")?;
            config.terms.limits =
                unattended::default_budget(&config, &config.terms.limits, 0).or(config.terms.limits.clone());
        }
        if config.terms.limits.verify.is_none() && has_unmet_verify(&journal, id)? {
            context.note(
                "the last prompt's --verify does not apply to this one; `send` and `resume` would keep it",
            );
        }
        let mut prompt = attachments::attach_with_input(&prompt, &self.attach, piped, &config.secrets)?;
        library::invoke_all(context, &config, &self.skill, &mut prompt)?;
        let shown = journal.last_seq(id)?;
        let launch = launch::open_turn(context, &journal, (id, &workspace), config, prompt).await?;
        if self.detach {
            pipe.inspect(|pipe| pipe.warn_if_unread(context));
            return unattended::hand_over(context, &journal, ownership, self.json).await;
        }
        let screen = EventSink::run(&context.env, self.json);
        let secrets = launch.config.secrets.clone();
        let run = actors::run(&journal, ownership, launch, (screen, shown), StopSource::listen()?);
        let late_input = async {
            match &mut pipe {
                Some(pipe) => pipe.forward(context, &journal, id, &secrets).await,
                None => std::future::pending().await,
            }
        };
        let outcome = tokio::select! {
            outcome = run => outcome?,
            never = late_input => match never {},
        };
        if let Some(pipe) = pipe.filter(|_| outcome.status() == Status::Completed) {
            pipe.warn_if_unread(context);
            if journal.session(id)?.status == Status::Paused {
                context
                    .warn(&format!("a message came after the answer; `hakase resume {id}` goes on with it"));
            }
        }
        if outcome.status() != Status::Interrupted {
            prune::as_set(context).await;
        }
        Ok(exit_code(&outcome))
    }

    /// With standard input, if it is free to bring something beside the prompt.
    fn read_prompt(&self) -> Result<(String, Option<Pipe>)> {
        let is_only_skill = self.prompt.is_none() && !self.skill.is_empty();
        if is_only_skill && self.no_stdin {
            return Ok((String::new(), None));
        }
        let is_prompt_piped = self.prompt.as_deref().is_none_or(|text| text == "-");
        let attached = self.attach.iter().filter(|path| attachments::is_standard_input(path)).count();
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
            false => prompt::read_any(self.prompt.clone())?,
        };
        Ok((prompt, (readers == 0 && !self.no_stdin).then(Pipe::open).flatten()))
    }
}

fn has_unmet_verify(journal: &Journal, id: &SessionId) -> Result<bool> {
    let has_verify = resume::limits_of_turn(journal, id)?.is_some_and(|limits| limits.verify.is_some());
    Ok(has_verify && journal.session(id)?.status != Status::Completed)
}
