//! The calls to Temporal. It is told only the names of logs and pools, times, and why an attempt has failed.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use temporalio_client::errors::AsyncActivityError;
use temporalio_client::tonic::{self, Code};
use temporalio_client::{
    ActivityIdentifier, Client, ClientOptions, ClientTlsOptions, Connection, ConnectionOptions, RpcOptions,
    TlsOptions, Url, WorkflowFetchHistoryOptions, WorkflowStartOptions,
};
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use temporalio_common::protos::temporal::api::enums::v1::{EventType, PendingActivityState, TaskQueueType};
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeTaskQueueRequest, DescribeWorkflowExecutionRequest,
};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::client::PATIENCE;
use crate::protocol::TemporalSettings;
use crate::workflow::{Assignment, Session};

/// A worker asks for work at least this often, and Temporal remembers one that is gone for longer.
const POLL_INTERVAL: Duration = Duration::from_secs(90);
/// A worker that dies with a step of a workflow holds that up for this long.
const WORKFLOW_TASK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Temporal {
    pub client: Client,
    namespace: String,
    address: String,
}

/// Temporal's answer to a heartbeat.
#[derive(PartialEq)]
pub enum Heartbeat {
    Confirmed,
    /// The attempt has timed out, or somebody has cancelled it.
    Refused,
    Unanswered,
}

impl Temporal {
    pub async fn connect(settings: &TemporalSettings) -> Result<Self> {
        let tls = tls_options(settings)?;
        let url =
            Url::parse(&format!("{}://{}", if tls.is_some() { "https" } else { "http" }, settings.address))?;
        let options = ConnectionOptions::new(url)
            .identity(identity())
            .maybe_tls_options(tls)
            .maybe_api_key(settings.api_key.clone());
        let connection = in_time(&settings.address, Connection::connect(options.build())).await?;
        let client = Client::new(connection, ClientOptions::new(&settings.namespace).build())?;
        Ok(Self { client, namespace: settings.namespace.clone(), address: settings.address.clone() })
    }

    /// Has a worker look at a log. This starts the log's workflow unless that is running.
    pub async fn ring(&self, log: &str, pool: &str, lease_seconds: u64) -> Result<()> {
        let options =
            WorkflowStartOptions::new(pool, workflow_id(log)).task_timeout(WORKFLOW_TASK_TIMEOUT).build();
        let assignment = Assignment { log: log.to_owned(), lease_seconds };
        in_time(
            &self.address,
            self.client.signal_with_start_workflow(Session::run, assignment, Session::ring, (), options),
        )
        .await
        .map(drop)
    }

    /// Says why a log gets no worker, if Temporal knows.
    pub async fn obstacle(&self, log: &str, pool: &str) -> Result<Option<String>> {
        if self.workers(pool).await?.is_empty() {
            return Ok(Some(format!(
                "no worker of the pool \"{pool}\" is running; `hakase fleet worker --pool {pool}` starts one"
            )));
        }
        let execution = Some(WorkflowExecution { workflow_id: workflow_id(log), ..Default::default() });
        let request = tonic::Request::new(DescribeWorkflowExecutionRequest {
            namespace: self.namespace.clone(),
            execution,
        });
        let describe = async {
            match self.client.connection().workflow_service().describe_workflow_execution(request).await {
                Err(status) if status.code() == Code::NotFound => Ok(Vec::new()),
                described => described.map(|described| described.into_inner().pending_activities),
            }
        };
        let waiting = in_time(&self.address, describe)
            .await?
            .into_iter()
            .find(|activity| activity.state() == PendingActivityState::Scheduled);
        let failure = waiting.and_then(|activity| activity.last_failure);
        Ok(failure
            .map(|failure| format!("the last worker has failed, and another will try: {}", failure.message)))
    }

    /// Returns the names of the workers of a pool that have asked for work lately.
    pub async fn workers(&self, pool: &str) -> Result<Vec<String>> {
        let request = tonic::Request::new(DescribeTaskQueueRequest {
            namespace: self.namespace.clone(),
            task_queue: Some(TaskQueue { name: pool.to_owned(), ..Default::default() }),
            task_queue_type: TaskQueueType::Workflow.into(),
            ..Default::default()
        });
        let described =
            in_time(&self.address, self.client.connection().workflow_service().describe_task_queue(request))
                .await?;
        let recent = described.into_inner().pollers.into_iter().filter(|poller| {
            let asked = poller.last_access_time.and_then(|time| SystemTime::try_from(time).ok());
            asked.and_then(|time| time.elapsed().ok()).is_none_or(|elapsed| elapsed < POLL_INTERVAL)
        });
        Ok(recent.map(|poller| poller.identity).collect())
    }

    /// Sends a heartbeat past the SDK, which would neither send it at once nor say whether it has arrived.
    pub async fn heartbeat(&self, task_token: &[u8], limit: Duration) -> Heartbeat {
        let activity =
            self.client.get_async_activity_handle(ActivityIdentifier::TaskToken(task_token.to_vec().into()));
        match timeout(limit, activity.heartbeat(None::<()>, RpcOptions::default())).await {
            Ok(Ok(answer)) if !answer.cancel_requested => Heartbeat::Confirmed,
            Ok(Ok(_) | Err(AsyncActivityError::NotFound(_))) => Heartbeat::Refused,
            Ok(Err(_)) | Err(_) => Heartbeat::Unanswered,
        }
    }

    /// Passes on each ring for a log, for ever. An activity gets no signals, so this follows its workflow's history.
    pub async fn relay_rings(&self, log: &str, bell: &Notify) -> std::convert::Infallible {
        loop {
            let workflow = self.client.get_workflow_handle::<Session>(workflow_id(log));
            let mut history =
                workflow.fetch_history(WorkflowFetchHistoryOptions::builder().wait_new_event(true).build());
            while let Some(Ok(event)) = history.next().await {
                if event.event_type() == EventType::WorkflowExecutionSignaled {
                    bell.notify_one();
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Returns the name of this process in Temporal's dashboard.
pub fn identity() -> String {
    format!("{}@{}", std::process::id(), rustix::system::uname().nodename().to_string_lossy())
}

fn workflow_id(log: &str) -> String {
    format!("session/{log}")
}

/// Any credential or authority turns TLS on, so no key travels in the clear.
fn tls_options(settings: &TemporalSettings) -> Result<Option<TlsOptions>> {
    let read = |path: &Path| fs::read(path).with_context(|| format!("{} cannot be read", path.display()));
    let authority = settings.ca_file.as_deref().map(read).transpose()?;
    let client = match settings.client_cert.as_deref().zip(settings.client_key.as_deref()) {
        Some((certificate, key)) => Some(
            ClientTlsOptions::builder()
                .client_cert(read(certificate)?)
                .client_private_key(read(key)?)
                .build(),
        ),
        None => None,
    };
    let is_on = authority.is_some() || client.is_some() || settings.api_key.is_some();
    Ok(is_on.then(|| {
        TlsOptions::builder().maybe_server_root_ca_cert(authority).maybe_client_tls_options(client).build()
    }))
}

async fn in_time<T, E: std::error::Error + Send + Sync + 'static>(
    address: &str,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let problem = |cause: &dyn Display| {
        anyhow!("Temporal at {address} cannot be used ({cause}); check \"fleet.temporal\", and that it is up")
    };
    match timeout(PATIENCE, call).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => {
            let error = anyhow::Error::from(error);
            let status = error.root_cause().downcast_ref::<tonic::Status>();
            Err(status.map_or_else(|| problem(&error.root_cause()), |status| problem(&status.message())))
        }
        Err(_) => Err(problem(&format!("no answer within {} s", PATIENCE.as_secs()))),
    }
}
