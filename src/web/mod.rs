//! HTTP: clients for the servers that the user configured, and guarded fetching of addresses that a model chose.

mod clients;
mod fetch;
mod guard;

pub use clients::{Clients, read_body, root_cause};
pub use fetch::Fetcher;
