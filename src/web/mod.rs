//! HTTP: clients for the servers that the user configured, and guarded reading of addresses that a model chose.

mod clients;
mod fetch;
mod guard;
pub mod reading;
mod search;

pub use clients::{Clients, read_body, root_cause};
pub use fetch::{Arrival, FetchError, Fetcher};
pub use search::{Hit, Searcher};
