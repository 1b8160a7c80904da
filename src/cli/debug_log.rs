//! `--debug`: a JSON log of one process, with no secret in it.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{Context, Error, Result};
use crate::config::{Config, Home, Secrets};

/// Starts the log of a command that serves a protocol, if `--debug` asks for it. Otherwise no settings are read, since
/// the peer is waiting.
pub fn start_for_server(context: &Context) {
    if !context.has_debug_flag() {
        return;
    }
    let config = context.current_folder().and_then(|folder| Ok(context.config(&folder)?));
    if let Err(error) = config.and_then(|config| start_if_wanted(context, &config)) {
        context.warn(&format!("there is no debug log, since {error}"));
    }
}

/// Starts the log if `--debug` or the settings ask for it.
pub fn start_if_wanted(context: &Context, config: &Config) -> Result<()> {
    if !config.debug {
        return Ok(());
    }
    let name = format!("{}-{}.jsonl", chrono::Utc::now().format("%Y%m%dT%H%M%SZ"), std::process::id());
    let path = context.home.logs().join(name);
    let file = Home::create_private(&context.home.logs()).and_then(|()| File::create(&path));
    let file =
        file.map_err(|error| Error::Failed(format!("{} cannot be written: {error}", path.display())))?;
    // `tracing_subscriber` takes only std's mutex as a writer.
    let writer = Mutex::new(Redacting { file, secrets: config.secrets.clone() });
    let layer = tracing_subscriber::fmt::layer()
        .json()
        .with_span_list(true)
        .with_current_span(false)
        .with_writer(writer);
    // Other crates' events are left out, since they hold headers and addresses.
    let own_crate = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer.with_filter(own_crate)),
    );
    context.note(&format!("logging to {}", path.display()));
    Ok(())
}

/// A writer that hides secrets. The subscriber writes each line whole, so no secret is split between two
/// writes.
struct Redacting {
    file: File,
    secrets: Secrets,
}

impl Write for Redacting {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.file.write_all(self.secrets.hide(&String::from_utf8_lossy(line)).as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
