//! What a client can ask of a log's owner, and how the owner does each of those things once.
//!
//! A letter is removed only after its receipt is in the log. After a crash between the deed and the receipt, the next
//! owner reads the letter again, so each must be harmless to repeat.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Secrets;
use crate::control::wakeup;
use crate::fleet::{Receipt, inbox};
use crate::journal::Selection;
use crate::messages::{AgentId, Decision, Digest, Entry, Limits, SessionId, Timestamp};
use crate::schedule::fire_now;
use crate::service::{
    AttachedFile, Error, FileSource, JobRequest, Notice, Planning, RequestKey, Result, Service, StartTurn,
    UserInput,
};

/// This is a stored format: add variants and defaulted fields, and change none.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Letter {
    Prompt {
        session: SessionId,
        text: String,
        /// The name of each attached file, and its bytes in Base64.
        files: Vec<(String, String)>,
        skills: Vec<(String, String)>,
        limits: Limits,
        agent: Option<String>,
        planning: Planning,
        model: Option<String>,
    },
    Message {
        session: SessionId,
        agent: AgentId,
        text: String,
    },
    Decision {
        session: SessionId,
        agent: AgentId,
        decision: Decision,
    },
    /// Stops the session, or only this sub-agent or this background job.
    Stop {
        session: SessionId,
        agent: AgentId,
        job: Option<u32>,
    },
    Resume {
        session: SessionId,
        limits: Limits,
        model: Option<String>,
    },
    SaveJob {
        request: Box<JobRequest>,
        model: Option<String>,
    },
    PauseJob {
        job: String,
        is_paused: bool,
    },
    RemoveJob {
        job: String,
    },
    RunJob {
        job: String,
    },
}

impl Service {
    /// Returns a prompt as a letter. Its files are read and checked here, where the user is.
    pub(super) fn prompt_letter(&self, request: StartTurn) -> Result<Letter> {
        let StartTurn { session, workspace, input, limits, agent, planning, .. } = request;
        let secrets = self.secrets(&workspace);
        self.read_input(&workspace, &input, &secrets)?;
        let mut files = Vec::new();
        for AttachedFile { name, source } in input.files {
            let mut bytes = match source {
                FileSource::Path(path) => std::fs::read(path)?,
                FileSource::InWorkspace(path) => std::fs::read(workspace.join(path))?,
                FileSource::Bytes(bytes) => bytes.to_vec(),
            };
            secrets.mask(&mut bytes);
            files.push((name, BASE64_STANDARD.encode(bytes)));
        }
        let model = self.overrides().model;
        Ok(Letter::Prompt {
            session,
            text: input.text,
            files,
            skills: input.skills,
            limits,
            agent,
            planning,
            model,
        })
    }

    /// Does what a letter asks. Returns `None` if that is not possible just now, and should be tried again.
    pub(super) async fn take_letter(&self, name: &str, letter: Letter, workspace: &Path) -> Option<Receipt> {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let collected = warnings.clone();
        let service = self.with_notices(move |notice| {
            if let Notice::Warning(text) = notice {
                collected.lock().push(text.to_owned());
            }
        });
        let done = service.do_as_asked(name, letter, workspace).await;
        let receipt = Receipt { warnings: warnings.lock().clone(), ..Receipt::default() };
        match done {
            Ok(session) => Some(Receipt { session, ..receipt }),
            Err(Error::Unresponsive { .. }) => None,
            Err(error) => {
                let is_invalid = matches!(
                    error,
                    Error::Invalid(_) | Error::Attachment(_) | Error::NotFound(_) | Error::Config(_)
                );
                Some(Receipt {
                    error: Some(self.secrets(workspace).hide(&error.to_string()).into_owned()),
                    is_invalid,
                    ..receipt
                })
            }
        }
    }

    /// Returns the session of a job's run, if the letter has started one.
    async fn do_as_asked(&self, name: &str, letter: Letter, workspace: &Path) -> Result<Option<SessionId>> {
        let key = RequestKey { key: Digest::of(name.as_bytes()), content: Digest::of(&[]) };
        if self.repeat_request(&key).await?.is_some() {
            return Ok(None);
        }
        let request_key = Some(key);
        match letter {
            Letter::Prompt { session, text, files, skills, limits, agent, planning, model } => {
                let input = UserInput { text, files: decode(files)?, skills, request_key };
                let workspace = workspace.to_owned();
                if self.find_session(&session)?.is_some() {
                    self.await_release(&session).await?;
                }
                let request =
                    StartTurn { session, workspace, input, limits, agent, planning, uses_worktree: false };
                self.with_model(model).start_detached(request).await?;
            }
            Letter::Message { session, agent, text } => {
                let input = UserInput { request_key, ..UserInput::text(text) };
                self.carrying_on(&session, self.send(&session, agent, input)).await?;
            }
            Letter::Decision { session, agent, decision } => {
                match self.carrying_on(&session, self.decide(&session, agent, decision.clone())).await {
                    // Only the first answer to a request is ever posted, so an earlier one is this one.
                    Err(Error::Conflict(_)) if self.has_decision(&session, &decision)? => {}
                    decided => decided?,
                }
            }
            Letter::Stop { session, job: Some(job), .. } => self.stop_job(&session, job).await?,
            Letter::Stop { session, agent, .. } if agent.is_orchestrator() => _ = self.stop(&session).await?,
            Letter::Stop { session, agent, .. } => _ = self.cancel_agent(&session, agent).await?,
            Letter::Resume { session, limits, model } => {
                self.await_release(&session).await?;
                self.with_model(model).resume_detached(&session, limits).await?;
            }
            Letter::SaveJob { mut request, model } => {
                request.workspace = Some(workspace.to_owned());
                if request.new_id.as_ref().is_none_or(|id| self.job(id).is_err()) {
                    self.with_model(model).save_job(*request)?;
                }
            }
            Letter::PauseJob { job, is_paused } => _ = self.set_job_paused(&job, is_paused)?,
            Letter::RemoveJob { job } if self.job(&job).is_ok() => _ = self.remove_job(&job).await?,
            Letter::RemoveJob { .. } => {}
            Letter::RunJob { job } => return self.run_job_once(&job, inbox::time_of(name)),
        }
        Ok(None)
    }

    /// Returns whether the journal has the same answer to the same request.
    fn has_decision(&self, session: &SessionId, decision: &Decision) -> Result<bool> {
        let records = self.journal()?.read(session, Selection::Call(&decision.call))?;
        Ok(records.iter().any(
            |record| matches!(&record.entry, Entry::Decided(stored) if stored.approved == decision.approved),
        ))
    }

    /// Starts the run that has this planned time, unless there is one.
    fn run_job_once(&self, job: &str, planned: Timestamp) -> Result<Option<SessionId>> {
        let job = self.job(job)?;
        let run = self.journal()?.change_schedule(|schedule| {
            match schedule
                .runs(&job.id, u32::MAX)?
                .into_iter()
                .find(|run| run.is_manual && run.planned == planned)
            {
                Some(earlier) => Ok(earlier),
                None => fire_now(schedule, &job, planned, |_| Ok(())),
            }
        })?;
        wakeup::wake_schedulers(&self.home);
        let skipped =
            || Error::Conflict(format!("the run is skipped: {}", run.reason.as_deref().unwrap_or_default()));
        run.session.clone().map(Some).ok_or_else(skipped)
    }
}

/// Returns a value as JSON, with the secrets hidden in each of its texts.
pub(super) fn without_secrets(value: &impl Serialize, secrets: &Secrets) -> Result<Value> {
    fn hide(value: &mut Value, secrets: &Secrets) {
        match value {
            Value::String(text) => secrets.hide_in(text),
            Value::Array(items) => items.iter_mut().for_each(|item| hide(item, secrets)),
            Value::Object(fields) => fields.values_mut().for_each(|field| hide(field, secrets)),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(value).map_err(std::io::Error::from)?;
    hide(&mut value, secrets);
    Ok(value)
}

fn decode(files: Vec<(String, String)>) -> Result<Vec<AttachedFile>> {
    let decode = |(name, text): (String, String)| {
        let bytes = BASE64_STANDARD
            .decode(text)
            .map_err(|cause| Error::Attachment(format!("{name} is damaged: {cause}")))?;
        Ok(AttachedFile { name, source: FileSource::Bytes(bytes.into()) })
    };
    files.into_iter().map(decode).collect()
}
