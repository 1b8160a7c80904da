//! Gives a session's steps to other tools: as a trajectory for benchmarks, and as spans for OpenTelemetry. Both are
//! worked out from the journal alone.

mod atif;
mod exporter;
mod spans;

pub use atif::trajectory;
pub use exporter::Exporter;
