//! Runs one task inside another program: `cargo run --example embed -- "What is in this folder?"`.

use std::process::ExitCode;

use hakase::{Status, Task};

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let hakase = hakase::init();
    let prompt = std::env::args().nth(1).ok_or("give a prompt")?;

    let mut run = hakase.start(Task::new(prompt).max_steps(50))?;
    for event in run.by_ref().filter(|event| event.kind() == "tool_started") {
        // What a model wrote may hold escape sequences, which `{:?}` shows as text.
        eprintln!(
            "{} {:?}",
            event.text("tool").unwrap_or_default().escape_debug(),
            event.text("summary").unwrap_or_default()
        );
    }
    let session = run.session().to_owned();
    let outcome = run.finish()?;
    if outcome.status != Status::Completed {
        eprintln!("{:?}; `hakase resume {session}` goes on", outcome.reason.unwrap_or_default());
        return Ok(ExitCode::FAILURE);
    }
    println!("{:?}", outcome.text);
    Ok(ExitCode::SUCCESS)
}
