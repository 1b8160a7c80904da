//! Scheduled jobs, and a server that takes their deliveries.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};

use super::{Rig, Running, Site, Value, wait_for};

#[derive(Clone)]
pub struct Post {
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

pub struct Hook {
    pub site: Site,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Hook {
    /// Answers with these statuses in turn, and then with 200.
    pub fn start(statuses: &'static [u16]) -> Self {
        let posts = Arc::new(Mutex::new(Vec::new()));
        let shared = posts.clone();
        let take = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let mut posts = shared.lock().unwrap();
            posts.push(Post { path: uri.path().to_owned(), headers, body });
            StatusCode::from_u16(statuses.get(posts.len() - 1).copied().unwrap_or(200)).unwrap()
        };
        Self { site: Site::start(Router::new().fallback(take)), posts }
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.site.origin)
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }
}

/// Stops a daemon that runs in the background, even if the test fails.
pub struct DaemonGuard<'a>(pub &'a Rig);

impl Drop for DaemonGuard<'_> {
    fn drop(&mut self) {
        let _ = self.0.command(&["daemon", "--stop"]).output();
    }
}

impl Rig {
    /// Named `job`.
    #[track_caller]
    pub fn add_job(&self, schedule: &str, flags: &[&str]) -> String {
        self.run(&[&["cron", "add", schedule, "go", "--name", "job"], flags].concat()).out
    }

    pub fn runs(&self) -> Vec<Value> {
        self.listing(&["cron", "history", "job"])
    }

    pub fn statuses(&self) -> Vec<String> {
        self.runs().iter().map(|run| run["status"].as_str().unwrap().to_owned()).collect()
    }

    /// As if the interval had been given this much earlier.
    pub fn age_job(&self, hours: i64) {
        let statement = "UPDATE cron_jobs SET next = next - ?1, body = json_set(body, '$.next', next - ?1,
                         '$.timing.every.from', body ->> '$.timing.every.from' - ?1)";
        self.database().execute(statement, [hours * 3_600_000]).unwrap();
    }

    /// Makes now a planned time of the hourly job.
    pub fn make_job_due(&self) {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        let statement = "UPDATE cron_jobs SET next = ?1, body = json_set(body, '$.next', ?1, '$.timing.every.from', ?1 - 3600000)";
        self.database().execute(statement, [now]).unwrap();
    }

    pub fn daemon_pid(&self) -> Option<i64> {
        let status: Value = serde_json::from_str(&self.run(&["cron", "status", "--json"]).out).unwrap();
        status["schedulers"][0]["pid"].as_i64()
    }

    pub fn daemon(&self) -> Running {
        let daemon = self.start(&["daemon"]);
        wait_for("the daemon", || self.daemon_pid().is_some());
        daemon
    }
}
