//! Hands sessions and jobs to a fleet, and finds those that it has.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Letter, Replica};
use crate::fleet::summary::{self, Summary};
use crate::fleet::{self, Base, Bucket, Log, Origin, Repository, WORK};
use crate::messages::fleet::{FleetSettings, Mode, Request, Response};
use crate::messages::text::{clip, did_you_mean, one_line};
use crate::messages::{CronJob, CronRun, JobState, SessionId};
use crate::sandbox::{FleetProgram, KeeperPool};
use crate::schedule::{self, Zone};
use crate::service::{Error, JobRequest, Result, Service, SessionInfo, StartTurn, real_folder};

/// The name of a job's log is this and the job's id.
const JOB_PREFIX: &str = "job.";
const GIT_TIME_LIMIT: Duration = Duration::from_secs(60);

/// A client's connection to a fleet.
pub struct Fleet {
    pub(super) service: Service,
    settings: FleetSettings,
    bucket: Bucket,
    /// It serves the bucket's socket for as long as this or one of its replicas exists.
    pub(super) program: Arc<FleetProgram>,
}

/// Where a new session or job runs, and where its workspace comes from.
#[derive(Default, PartialEq)]
pub struct Placement {
    pub pool: Option<String>,
    /// With this, a worker clones the workspace, and nothing is uploaded.
    pub repository: Option<String>,
    pub reference: Option<String>,
}

impl Service {
    pub async fn connect_to_fleet(&self) -> Result<Fleet> {
        let settings = self.fleet_settings()?;
        let mut program = self.start_fleet_program(Mode::Client(settings.clone())).await?;
        let socket = program.first_line().await?;
        if socket.is_empty() {
            return Err(Error::Failed("hakase-fleet has ended, for the reason above".to_owned()));
        }
        Ok(Fleet {
            service: self.clone(),
            settings,
            bucket: Bucket::at(socket.into()),
            program: program.into(),
        })
    }
}

impl Fleet {
    /// Posts a prompt, and first creates its session if that is new. Returns the name of the letter too.
    pub async fn start(&self, request: StartTurn, placement: Placement) -> Result<(Replica, String)> {
        let id = request.session.clone();
        if is_job_log(&id) {
            return Err(Error::Invalid(format!(
                "names that start with \"{JOB_PREFIX}\" are those of jobs; choose another"
            )));
        } else if request.uses_worktree {
            return Err(Error::Invalid(
                "a session of a fleet has its own copy of the folder, so it needs no worktree".to_owned(),
            ));
        }
        let folder = real_folder(&request.workspace)?;
        let title = one_line(&self.service.secrets(&folder).hide(&request.input.text), 200);
        let letter = self.service.prompt_letter(request)?;
        let replica = match self.find(&id)? {
            Some(replica) => {
                self.service.note(&format!(
                    "session {id} works in its own copy, so this folder is not uploaded again"
                ));
                if placement != Placement::default() {
                    self.service.warn("a session keeps its pool and its repository");
                }
                replica
            }
            None => {
                let replica = self.create(&id, &folder, placement).await?;
                let sessions = vec![summary::placeholder(&id, &self.workspace_of(&id), title)];
                let summary = Summary { log: id, pool: replica.pool.clone(), sessions, jobs: Vec::new() };
                summary::store(&replica.log, &summary, false)?;
                replica
            }
        };
        let name = replica.post(&letter)?;
        Ok((replica, name))
    }

    /// Posts a new job or the changes to one. Returns the job's id, and the name of the letter.
    pub async fn save_job(
        &self,
        mut request: JobRequest,
        placement: Placement,
    ) -> Result<(Replica, String, String)> {
        if !request.webhooks.is_empty() {
            let problem = "a webhook's address is a secret, which the bucket must not hold; put it in the workers' \"notify_targets\"";
            return Err(Error::Invalid(problem.to_owned()));
        }
        let existing = request.existing.as_deref().map(|key| self.job(key)).transpose()?;
        let is_other = |job: &CronJob| {
            existing.as_ref().is_none_or(|own| own.id != job.id) && job.state != JobState::Completed
        };
        if let Some(name) = &request.name
            && self.jobs()?.iter().any(|(job, _)| is_other(job) && job.name.eq_ignore_ascii_case(name.trim()))
        {
            return Err(Error::Invalid(format!(
                "there is a job \"{}\" already; choose another name",
                clip(name, 60)
            )));
        }
        let (id, replica) = match (existing, request.workspace.take()) {
            (Some(job), None) if placement == Placement::default() => (job.id.clone(), self.open_job(&job)?),
            (Some(_), _) => {
                return Err(Error::Invalid(
                    "a job keeps its workspace and its pool; add a new one".to_owned(),
                ));
            }
            (None, folder) => {
                let zone =
                    Zone::chosen(request.zone.as_deref(), &self.service.env).map_err(Error::Invalid)?;
                let text = request.schedule.as_deref().unwrap_or_default();
                schedule::parse(text, zone, crate::messages::Timestamp::now()).map_err(Error::Invalid)?;
                request.zone = Some(zone.name().to_owned());
                let id = SessionId::random().to_string();
                request.new_id = Some(id.clone());
                let folder = real_folder(folder.as_deref().unwrap_or(Path::new(".")))?;
                let replica = self.create(&job_log(&id), &folder, placement).await?;
                // `wake_all` finds only the logs that have a summary.
                let summary = Summary {
                    log: job_log(&id),
                    pool: replica.pool.clone(),
                    sessions: Vec::new(),
                    jobs: Vec::new(),
                };
                summary::store(&replica.log, &summary, false)?;
                (id, replica)
            }
        };
        request.existing = request.existing.and(Some(id.clone()));
        let name = replica
            .post(&Letter::SaveJob { request: request.into(), model: self.service.overrides().model })?;
        Ok((replica, id, name))
    }

    /// Reads the log that holds a session.
    pub fn open(&self, id: &SessionId) -> Result<Replica> {
        let missing = || {
            Error::NotFound(format!(
                "the fleet has no session \"{id}\"; `hakase fleet list` shows the latest"
            ))
        };
        self.find(id)?.ok_or_else(missing)
    }

    pub fn open_job(&self, job: &CronJob) -> Result<Replica> {
        self.open(&job_log(&job.id))
    }

    /// Returns the sessions of the logs that were last active, each with its pool, and whether there are more.
    pub fn sessions(&self, limit: usize) -> Result<(Vec<(SessionInfo, String)>, bool)> {
        let (summaries, has_more) = summary::latest(&self.bucket, limit)?;
        let with_pool =
            |Summary { sessions, pool, .. }| sessions.into_iter().map(move |session| (session, pool.clone()));
        let mut sessions = Vec::from_iter(summaries.into_iter().flat_map(with_pool));
        sessions.sort_by_key(|(session, _)| Reverse(session.updated));
        let has_more = has_more || sessions.len() > limit;
        sessions.truncate(limit);
        Ok((sessions, has_more))
    }

    /// Returns each job with its last run, the oldest job first.
    pub fn jobs(&self) -> Result<Vec<(CronJob, Option<CronRun>)>> {
        let mut jobs =
            Vec::from_iter(summary::with_jobs(&self.bucket)?.into_iter().flat_map(|summary| summary.jobs));
        jobs.sort_by_key(|(job, _)| job.created);
        Ok(jobs)
    }

    /// Returns the job with this name or id.
    pub fn job(&self, key: &str) -> Result<CronJob> {
        let jobs = Vec::from_iter(self.jobs()?.into_iter().map(|(job, _)| job));
        let named =
            jobs.iter().filter(|job| job.id == key.trim() || job.name.eq_ignore_ascii_case(key.trim()));
        named.max_by_key(|job| job.state != JobState::Completed).cloned().ok_or_else(|| {
            let hint = did_you_mean(key, jobs.iter().map(CronJob::label));
            Error::NotFound(format!("the fleet has no job \"{}\"{hint}", clip(key, 60)))
        })
    }

    /// Has a worker look at each log that has a letter or something due, and returns their number. This gives a Temporal
    /// that has lost its database all that it had.
    pub fn wake_all(&self) -> Result<usize> {
        let mut woken = 0;
        for Summary { log, pool, .. } in summary::latest(&self.bucket, usize::MAX)?.0 {
            let log = self.log(&log);
            if !fleet::inbox::is_empty(&log)? || log.due_if_released()? != Some(None) {
                self.bucket.ask(Request::Ring { log: log.name.to_string(), pool })?;
                woken += 1;
            }
        }
        Ok(woken)
    }

    fn find(&self, id: &SessionId) -> Result<Option<Replica>> {
        // The session of a job's run is named after the job.
        let of_job = id.as_str().strip_prefix("cron-").and_then(|rest| rest.split('-').next()).map(job_log);
        for name in [id.clone()].into_iter().chain(of_job) {
            let log = self.log(&name);
            if let Some(origin) = log.origin()? {
                return Replica::read(self, log, origin.pool).map(Some);
            }
        }
        Ok(None)
    }

    async fn create(&self, name: &SessionId, folder: &Path, placement: Placement) -> Result<Replica> {
        let service = &self.service;
        let pool = placement.pool.unwrap_or(self.settings.pool.clone());
        // This shows that Temporal can be reached, before anything is stored.
        if let Response::Obstacle(Some(obstacle)) =
            self.bucket.ask(Request::Describe { log: name.to_string(), pool: pool.clone() })?
        {
            service.warn(&format!("{obstacle}; the work waits"));
        }
        let repository = placement.repository.map(|url| Repository { url, reference: placement.reference });
        let secrets = service.secrets(folder);
        let upload = match &repository {
            Some(Repository { url, .. }) if has_credential(url) || secrets.occur_in(url) => {
                let problem = "the repository's address holds a password, which would be stored; give the workers a credential helper";
                return Err(Error::Invalid(problem.to_owned()));
            }
            Some(_) => None,
            None if service.env.user_home().is_some_and(|home| home.starts_with(folder)) => {
                return Err(Error::Invalid(format!(
                    "{} holds your home folder, and is not uploaded; go to a project's folder",
                    folder.display()
                )));
            }
            None => Some((folder, self.base_of(folder).await)),
        };
        let log = self.log(name);
        let closed = service.path_policy(folder).closed_in(folder);
        let limit = service.fleet_config(folder)?.max_workspace_bytes;
        if !fleet::upload(&log, Origin { pool: pool.clone(), repository }, upload, &closed, &secrets, limit)?
        {
            return Err(Error::Conflict(format!(
                "somebody has just created session \"{name}\"; choose another name"
            )));
        }
        Replica::empty(self, log, pool)
    }

    async fn base_of(&self, folder: &Path) -> Base {
        let keeper_pool = KeeperPool::new(&self.service.env, &Default::default());
        let git = async |arguments: &[&str]| {
            let printed = keeper_pool.git(folder, arguments, GIT_TIME_LIMIT).await;
            printed.ok().map(|line| line.trim_end_matches('\n').to_owned())
        };
        let commit = git(&["rev-parse", "--quiet", "--verify", "HEAD"]).await;
        Base {
            commit,
            prefix: git(&["rev-parse", "--show-prefix"]).await.unwrap_or_default(),
            ..Base::default()
        }
    }

    fn workspace_of(&self, log: &SessionId) -> PathBuf {
        self.settings.root.join(log.as_str()).join(WORK)
    }

    fn log(&self, name: &SessionId) -> Log {
        Log { bucket: self.bucket.clone(), name: name.clone() }
    }
}

pub(super) fn is_job_log(name: &SessionId) -> bool {
    name.as_str().starts_with(JOB_PREFIX)
}

fn job_log(id: &str) -> SessionId {
    format!("{JOB_PREFIX}{id}").as_str().into()
}

/// Over HTTP, a token often stands in the place of the user's name.
fn has_credential(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| {
        url.password().is_some() || (url.scheme().starts_with("http") && url.username().len() > 24)
    })
}
