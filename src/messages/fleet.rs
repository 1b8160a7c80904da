//! Defines what `hakase` and `hakase-fleet` say to each other. Both packages compile this file, so it uses only serde.
//!
//! `hakase` starts `hakase-fleet` with a [`Start`] on its standard input. From then on `hakase` asks and `hakase-fleet`
//! answers, over a Unix socket with one connection for each [`Request`]. A message is a line of JSON that holds a
//! [`Frame`], followed by the bytes of an object if there is one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The two programs work together only if they agree on this.
pub const PROTOCOL_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub version: u32,
    pub mode: Mode,
}

#[derive(Serialize, Deserialize)]
pub enum Mode {
    /// Prints the path of a socket, and serves the requests of the parent process there.
    Client(FleetSettings),
    /// Runs `hakase attend` for each session that Temporal hands out. `hakase` is that program's path.
    Worker { settings: FleetSettings, hakase: PathBuf },
    /// Prints a list of [`Check`].
    Doctor(FleetSettings),
    /// Runs both services and two workers, with their settings and data in this folder.
    Trial { folder: PathBuf, hakase: PathBuf, workers: usize },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FleetSettings {
    pub temporal: TemporalSettings,
    pub bucket: BucketSettings,
    pub pool: String,
    pub slots: usize,
    pub lease_seconds: u64,
    pub root: PathBuf,
    pub timezone: String,
    pub task_memory_bytes: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TemporalSettings {
    /// A host and a port.
    pub address: String,
    pub namespace: String,
    pub api_key: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
}

/// What is `None` here may be given by the variables of AWS.
#[derive(Clone, Serialize, Deserialize)]
pub struct BucketSettings {
    pub name: String,
    pub prefix: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<String>,
    pub encryption_key: Option<String>,
}

/// One finding of `hakase fleet doctor`.
#[derive(Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub is_ok: bool,
    pub detail: String,
}

#[derive(Serialize, Deserialize)]
pub struct Frame<Message> {
    pub message: Message,
    /// The number of bytes that follow. A sender that dies halfway must not leave half an object.
    pub length: usize,
}

/// Each is answered with [`Response::Done`] unless it says otherwise, or with [`Response::Failed`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Is answered with the object's bytes, or with `Missing`.
    Get {
        key: String,
    },
    Put {
        key: String,
    },
    /// Works like `Put`, but is answered with `Exists` if the key is taken.
    Create {
        key: String,
    },
    Delete {
        key: String,
    },
    /// Is answered with the `Objects` in a folder, in the order of their names.
    List {
        folder: String,
        after: Option<String>,
    },

    /// From a client: has a worker of this pool look at a log.
    Ring {
        log: String,
        pool: String,
    },
    /// From a client: is answered with the `Obstacle` that keeps a log from a worker.
    Describe {
        log: String,
        pool: String,
    },

    /// From an owner: asks Temporal whether the log is still this attempt's.
    Confirm,
    /// From an owner: is answered when a client has rung, or after half a minute.
    AwaitRing,
    /// From an owner: is answered with the `Shared` limits of the fleet.
    Share(OwnUse),
    /// From an owner: the log has been released, and needs a worker again after this long, if ever.
    Finish {
        delay_ms: Option<u64>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Done,
    Missing,
    Exists,
    Objects(Vec<Object>),
    Obstacle(Option<String>),
    Shared(SharedUse),
    /// The text names the cause and the remedy.
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Object {
    /// The last part of its key.
    pub name: String,
    /// In milliseconds since 1970.
    pub modified: i64,
}

/// What one log has used of the limits that the whole fleet shares.
#[derive(Debug, Serialize, Deserialize)]
pub struct OwnUse {
    /// The date, and what the log has spent on it. It is `None` if there is no daily budget.
    pub spending: Option<(String, Spending)>,
    /// The end of each cool-down, in milliseconds since 1970, by the hash of its key.
    pub cool_downs: BTreeMap<String, i64>,
    /// Whether nothing more will be spent, so that the total must be stored now.
    pub is_final: bool,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedUse {
    /// What all other logs have spent on that date.
    pub spending: Spending,
    pub cool_downs: BTreeMap<String, i64>,
    /// The log may use one part in this many of a rate.
    pub sharers: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    pub tokens: u64,
    pub usd: f64,
}
