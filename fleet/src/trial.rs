//! Runs a whole fleet on this machine: Temporal's development server, SeaweedFS as the bucket, and some workers.
//!
//! An agent's commands can reach loopback, and some of SeaweedFS's ports ask for no key. The objects are therefore
//! encrypted, so that a command can neither read a session nor forge an approval.

use std::fs::{self, DirBuilder, File};
use std::net::TcpListener;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::{join_all, select_all};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::bucket::Bucket;
use crate::protocol::{BucketSettings, TemporalSettings};
use crate::temporal::Temporal;
use crate::{encryption, random_text, say};

const BUCKET: &str = "hakase";
const POOL: &str = "default";
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// For about this long after its start, SeaweedFS holds up some writes.
const WARM_UP: Duration = Duration::from_secs(13);
const LEASE_SECONDS: u64 = 20;
const PORTS: u16 = 10;
/// Each part of SeaweedFS also listens this far above its own port.
const GRPC_OFFSET: u16 = 10_000;
const START_TIMEOUT: Duration = Duration::from_secs(90);
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// What stays the same from one start to the next, so that the sessions do.
#[derive(Serialize, Deserialize)]
struct Trial {
    first_port: u16,
    secret_access_key: String,
    encryption_key: String,
    name: String,
}

pub async fn run(folder: &Path, hakase: &Path, workers: usize, closing: CancellationToken) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder.join("bucket"))?;
    let lock = File::create(folder.join("lock"))?;
    lock.try_lock().map_err(|_| anyhow!("the trial is running already"))?;
    let trial = Trial::load_or_create(folder)?;
    let mut servers = [
        start_server(trial.temporal(folder), folder, "temporal")?,
        start_server(trial.weed(folder)?, folder, "weed")?,
    ];
    let mut started = Vec::new();
    let work = async {
        let temporal = trial.await_services().await?;
        fs::write(folder.join("config.json"), serde_json::to_vec_pretty(&trial.settings())?)?;
        for _ in 0..workers {
            started.push(
                Command::new(hakase)
                    .args(["fleet", "worker"])
                    .stdin(Stdio::null())
                    .kill_on_drop(true)
                    .spawn()?,
            );
        }
        while temporal.workers(POOL).await?.len() < workers {
            for worker in &mut started {
                ensure!(worker.try_wait()?.is_none(), "a worker has ended, for the reason above");
            }
            sleep(RETRY_INTERVAL).await;
        }
        say(&format!(
            "the trial fleet is ready, and Temporal's dashboard is at http://127.0.0.1:{}",
            trial.first_port + 1
        ));
        say(
            "try `hakase fleet run \"your task\"` in another terminal; Ctrl-C stops the fleet, and keeps its sessions",
        );
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = work => ended,
        () = closing.cancelled() => Ok(()),
        (_, index, _) = select_all(servers.iter_mut().map(|server| Box::pin(server.wait()))) => {
            let name = ["temporal", "weed"][index];
            Err(anyhow!("{name} has ended; {} says why", folder.join(format!("{name}.log")).display()))
        }
    };
    // The workers need the services to hand their sessions on.
    join_all(started.iter_mut().map(stop)).await;
    join_all(servers.iter_mut().map(stop)).await;
    ended
}

impl Trial {
    fn load_or_create(folder: &Path) -> Result<Self> {
        let file = folder.join("trial.json");
        if file.exists() {
            return serde_json::from_slice(&fs::read(&file)?)
                .with_context(|| format!("{} is damaged; remove its folder", file.display()));
        }
        let trial = Self {
            first_port: free_ports()?,
            secret_access_key: random_text::<20>()?,
            encryption_key: random_text::<32>()?,
            name: random_text::<4>()?,
        };
        fs::write(file, serde_json::to_vec(&trial)?)?;
        Ok(trial)
    }

    fn temporal(&self, folder: &Path) -> Command {
        let mut command = Command::new("temporal");
        command
            .args(["server", "start-dev", "--ip", "127.0.0.1", "--log-level", "warn", "--db-filename"])
            .arg(folder.join("temporal.db"));
        command.args(self.port_flags(0, ["--port", "--ui-port"]));
        command
    }

    fn weed(&self, folder: &Path) -> Result<Command> {
        let credentials = [json!({"accessKey": BUCKET, "secretKey": self.secret_access_key})];
        let identities = json!({"identities": [{"name": BUCKET, "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}]});
        fs::write(folder.join("s3.json"), identities.to_string())?;
        let mut command = Command::new("weed");
        command.args(["mini", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=bucket", "-s3.config=s3.json"]);
        command.args(["-webdav=false", "-admin.ui=false", "-s3.port.iceberg=0", "-master.telemetry=false"]);
        command.args(
            self.port_flags(2, ["-s3.port", "-master.port", "-filer.port", "-volume.port", "-admin.port"]),
        );
        Ok(command)
    }

    fn port_flags<const N: usize>(&self, first: u16, flags: [&str; N]) -> impl Iterator<Item = String> {
        flags.into_iter().zip(self.first_port + first..).map(|(flag, port)| format!("{flag}={port}"))
    }

    /// Returns the settings in the form of hakase's `config.json`.
    fn settings(&self) -> serde_json::Value {
        json!({"fleet": {
            "store": format!("s3://{BUCKET}"),
            "s3": {
                "endpoint": format!("http://127.0.0.1:{}", self.first_port + 2),
                "access_key_id": BUCKET,
                "secret_access_key": self.secret_access_key,
            },
            "encryption_key": self.encryption_key,
            "temporal": {"address": format!("127.0.0.1:{}", self.first_port)},
            "pool": POOL,
            "lease_seconds": LEASE_SECONDS,
            "root": format!("/var/tmp/hakase-trial-{}", self.name),
        }})
    }

    /// Waits until both services work. SeaweedFS creates the bucket at its first write.
    async fn await_services(&self) -> Result<Temporal> {
        let settings = &self.settings()["fleet"];
        let temporal: TemporalSettings = serde_json::from_value(
            json!({"address": settings["temporal"]["address"], "namespace": "default"}),
        )?;
        let mut bucket = settings["s3"].clone();
        (bucket["name"], bucket["prefix"]) = (json!(BUCKET), json!(""));
        let bucket = Bucket::new(&serde_json::from_value::<BucketSettings>(bucket)?, Duration::from_secs(5))?;
        say("starting Temporal and SeaweedFS");
        sleep(WARM_UP).await;
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let tried = async {
                bucket.put("checks/start", vec![0; 4_096]).await?;
                let temporal = Temporal::connect(&temporal).await?;
                temporal.workers(POOL).await.map(|_| temporal)
            };
            match tried.await {
                Err(_) if Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
                tried => return tried,
            }
        }
    }
}

fn free_ports() -> Result<u16> {
    let is_free = |port: u16| {
        [port, port + GRPC_OFFSET].into_iter().all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok())
    };
    for _ in 0..100 {
        // Both ranges lie below the ports that the kernel hands out.
        let first = 17_000 + u16::from_le_bytes(encryption::random()?) % 500 * PORTS;
        if (first..first + PORTS).all(is_free) {
            return Ok(first);
        }
    }
    bail!("no ports are free on 127.0.0.1")
}

fn start_server(mut command: Command, folder: &Path, name: &str) -> Result<Child> {
    let log = File::create(folder.join(format!("{name}.log")))?;
    // SeaweedFS would make an identity of the user's own AWS variables.
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", folder);
    let started = command
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .kill_on_drop(true)
        .spawn();
    started.with_context(|| format!("a trial needs the program {name} on PATH; `micromamba install -c conda-forge temporalio-cli seaweedfs` installs both"))
}

async fn stop(child: &mut Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        let _ = kill_process(pid, Signal::TERM);
    }
    if timeout(STOP_TIMEOUT, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}
