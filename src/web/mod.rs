//! Provides HTTP clients for the servers that the user configured, and guarded reading of addresses that a
//! model chose.

mod clients;
pub mod extract;
mod fetch;
mod guard;
mod search;

pub use clients::{Clients, read_body, root_cause};
pub use fetch::{FetchError, Fetcher, PendingResponse};
pub use search::{Hit, Period, Searcher};
