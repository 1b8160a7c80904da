//! Lets a signed request start a job.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use secrecy::SecretString;

use crate::config::Home;
use crate::control::wakeup;
use crate::journal;
use crate::messages::{CronJob, Digest, JobState, Timestamp};
use crate::sandbox::write_privately;
use crate::schedule::fire_now;
use crate::schedule::items::{self, Item};
use crate::service::{Error, Result, Service};

impl Service {
    /// Gives a job a new secret for its webhook, in the place of any earlier one, and returns it.
    pub fn create_trigger(&self, job: &CronJob) -> Result<String> {
        self.require_user("cron")?;
        let random = Digest::random()?;
        let secret = format!("whsec_{}", STANDARD.encode(random.as_str().get(..48).unwrap_or_default()));
        Home::create_private(&self.home.keys())?;
        write_privately(&self.home.trigger_secret(&job.id), secret.as_bytes())?;
        Ok(secret)
    }

    pub fn remove_trigger(&self, job: &CronJob) -> Result<()> {
        self.require_user("cron")?;
        fs::remove_file(self.home.trigger_secret(&job.id))
            .map_err(|_| Error::NotFound(format!("the job \"{}\" has no webhook", job.label())))
    }

    /// Returns the job with this name or id and its secret, if it has a webhook.
    pub fn trigger_of(&self, key: &str) -> Option<(CronJob, SecretString)> {
        let job = self.job(key).ok()?;
        let secret = fs::read_to_string(self.home.trigger_secret(&job.id)).ok()?;
        Some((job, secret.trim().into()))
    }

    /// Takes a request whose signature has been checked. A job with a watch looks at that now, and any other gets the
    /// body as an item. Returns false, and does nothing, if a request with this key has been taken before.
    pub fn fire_trigger(&self, job: &CronJob, key: &str, body: &str) -> Result<bool> {
        let item = Item::new(&format!("webhook {key}"), &self.secrets(&job.workspace).hide(body));
        let now = Timestamp::now();
        let fired = self.journal()?.change_schedule(|schedule| {
            let refuse = |reason: String| Err(journal::Error::Refused(reason));
            if !schedule.add_item(&job.id, &item.key, job.watch.is_none().then_some(&item.text))? {
                return Ok(false);
            }
            if job.state != JobState::Scheduled {
                return refuse(format!("the job is {}", job.state.name()));
            }
            if schedule.count_queued_items(&job.id)? > items::MAX_QUEUED {
                return refuse(format!(
                    "{} items wait for the job already; send this again later",
                    items::MAX_QUEUED
                ));
            }
            if job.watch.is_some()
                && let Some(reason) = fire_now(schedule, job, now, |_| Ok(()))?.reason
            {
                return refuse(format!("{reason}; send this again later"));
            }
            items::start_queued(schedule, job, now).map(|()| true)
        });
        wakeup::wake_schedulers(&self.home);
        match fired {
            Err(journal::Error::Refused(reason)) => Err(Error::Conflict(reason)),
            fired => Ok(fired?),
        }
    }
}
