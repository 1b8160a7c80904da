//! Connects hakase to Temporal and to an S3-compatible bucket. `hakase fleet` starts this program; nobody else does.
//!
//! It knows nothing of agents or journals. It stores the objects that it is given, runs the `workflow` that says when a
//! log needs a worker, and as a `worker` starts `hakase attend` for each `attempt` and keeps its `lease`. It ends when
//! its standard input closes.

mod attempt;
mod bucket;
mod client;
mod doctor;
mod encryption;
mod lease;
#[path = "../../src/messages/fleet.rs"]
mod protocol;
mod sharing;
mod socket;
mod temporal;
mod trial;
mod worker;
mod workflow;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::protocol::{Mode, PROTOCOL_VERSION, Start};

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<()> {
    ensure!(
        std::env::args().len() == 1 && !io::IsTerminal::is_terminal(&io::stdin()),
        "this is hakase-fleet {}, which `hakase fleet` starts; see `hakase fleet --help`",
        env!("CARGO_PKG_VERSION")
    );
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let start: Value = serde_json::from_str(&line).context("`hakase fleet` starts this program")?;
    ensure!(
        start["version"] == PROTOCOL_VERSION,
        "hakase and hakase-fleet are of different versions; install both from the same source"
    );
    let Start { mode, .. } = serde_json::from_value(start)?;
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange; the alternative, aws-lc, is a large C build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let closing = on_end_of_input_or_signal()?;
    match mode {
        Mode::Client(settings) => client::serve(settings, closing).await,
        Mode::Worker { settings, hakase } => worker::run(settings, hakase, closing).await,
        Mode::Trial { folder, hakase, workers } => trial::run(&folder, &hakase, workers, closing).await,
        Mode::Doctor(settings) => {
            let Some(checks) = closing.run_until_cancelled(doctor::check(&settings)).await else {
                return Ok(());
            };
            Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&checks)?)?)
        }
    }
}

/// A service manager sends its signal to every process of a service, so this one takes it like the end of its input.
fn on_end_of_input_or_signal() -> Result<CancellationToken> {
    let closing = CancellationToken::new();
    let for_input = closing.clone().drop_guard();
    std::thread::spawn(move || {
        let _guard = for_input;
        io::copy(&mut io::stdin(), &mut io::sink())
    });
    let mut terminate = signal(SignalKind::terminate())?;
    let for_signal = closing.clone();
    tokio::spawn(async move {
        terminate.recv().await;
        for_signal.cancel();
    });
    Ok(closing)
}

/// Prints a line on standard error, after the time.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{:.0} {text}", jiff::Timestamp::now());
}

/// Returns random bytes as hexadecimal digits.
fn random_text<const BYTES: usize>() -> Result<String> {
    Ok(encryption::random::<BYTES>()?.iter().map(|byte| format!("{byte:02x}")).collect())
}
