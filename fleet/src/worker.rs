//! Takes the work of one pool from Temporal, until it is told to hand that on.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use temporalio_sdk::runtime::PollerBehavior;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::attempt::Attendant;
use crate::bucket::Bucket;
use crate::protocol::FleetSettings;
use crate::say;
use crate::sharing::Sharing;
use crate::temporal::{Temporal, identity};
use crate::workflow::Session;

/// A step of a workflow takes no time, and must not wait for a free slot.
const WORKFLOW_SLOTS: usize = 16;

pub async fn run(settings: FleetSettings, hakase: PathBuf, closing: CancellationToken) -> Result<()> {
    let leases = settings.root.join(".leases");
    prepare_root(&settings.root, &leases)?;
    let command = command(hakase, settings.task_memory_bytes).await?;
    let lease = Duration::from_secs(settings.lease_seconds);
    let bucket = Arc::new(Bucket::new(&settings.bucket, lease)?);
    bucket.require_conditional_writes().await?;
    let temporal = Temporal::connect(&settings.temporal).await?;
    temporal.workers(&settings.pool).await?;

    let tuner = TunerHolder::builder()
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_SLOTS))
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(settings.slots))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .build();
    let started = format!(
        "worker {} takes up to {} sessions of the pool \"{}\"",
        identity(),
        settings.slots,
        settings.pool
    );
    let client = temporal.client.clone();
    let sharing = Arc::new(Sharing::new(bucket.clone(), lease)?);
    // With a cache, the next step of a workflow would wait for the worker that had the last one, which may be dead.
    let options = WorkerOptions::new(settings.pool.clone())
        .max_cached_workflows(0)
        // Each open request of a machine that is cut off takes one attempt, which then costs a whole lease.
        .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(1))
        .tuner(tuner)
        .register_workflow::<Session>()?
        .register_activities(Attendant {
            settings,
            command,
            leases,
            bucket,
            temporal,
            sharing,
            closing: closing.clone(),
        })
        .build();
    let runtime = Runtime::from_current_tokio(Default::default())?;
    let mut worker = Worker::new(&runtime, client, options)?;
    let shut_down = worker.shutdown_handle();
    let until_closing = async {
        closing.cancelled().await;
        shut_down();
        // By then another worker has each session anyway.
        tokio::time::sleep(lease).await;
    };
    say(&started);
    tokio::select! {
        ended = worker.run() => ended?,
        () = until_closing => {}
    }
    say("the worker has stopped");
    Ok(())
}

/// The root lies by default where anybody may create it, and whoever owns it could read and change each session.
fn prepare_root(root: &Path, leases: &Path) -> Result<()> {
    let problem = || {
        format!(
            "{} cannot be created; \"fleet.root\" must be a folder that this user can write",
            root.display()
        )
    };
    DirBuilder::new().recursive(true).mode(0o700).create(leases).with_context(problem)?;
    let folder = fs::symlink_metadata(root)?;
    ensure!(
        folder.is_dir() && folder.uid() == rustix::process::geteuid().as_raw() && folder.mode() & 0o077 == 0,
        "\"fleet.root\" must be a folder of this user's alone; run `chmod 700 {}`, or choose another",
        root.display()
    );
    Ok(())
}

/// Returns the words that start hakase, in a cgroup of its own if its memory is limited.
async fn command(hakase: PathBuf, memory_bytes: Option<u64>) -> Result<Vec<OsString>> {
    let Some(bytes) = memory_bytes else { return Ok(vec![hakase.into()]) };
    let manager = if rustix::process::geteuid().is_root() { "--system" } else { "--user" };
    let limit = format!("--property=MemoryMax={bytes}");
    let arguments = [manager, "--scope", "--quiet", "--collect", &limit, "--property=MemorySwapMax=0", "--"];
    let problem = "\"fleet.task_memory\" needs systemd-run; take it out, and limit the whole worker";
    let trial = Command::new("systemd-run").args(arguments).arg("true").output().await.context(problem)?;
    ensure!(trial.status.success(), "{problem}: {}", String::from_utf8_lossy(&trial.stderr).trim());
    Ok(["systemd-run"].into_iter().chain(arguments).map(OsString::from).chain([hakase.into()]).collect())
}
