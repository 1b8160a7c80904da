//! Runs one call's code in a Python process, and builds the result for the model.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::time::Instant;

use super::history;
use super::interpreter::{Answer, CellEnd, Figure, Interpreter};
use crate::images;
use crate::messages::text::{count, one_line};
use crate::messages::{Cell, Effect, Image, ToolResult};
use crate::sandbox::{Exit, ProcessSpec};
use crate::tools::exec::OutputRecorder;
use crate::tools::{ToolContext, ToolError};

const MAX_FIGURES: usize = 4;
const MAX_NAMES: usize = 200;

/// Runs the code in the file `script`: in `kernel`, or without one in a process that ends afterwards. `spec` is what
/// starts a process for this call. Also returns the module that the code failed to import, if there is one.
pub async fn run(
    context: &ToolContext,
    kernel: Option<&mut Option<Interpreter>>,
    spec: ProcessSpec,
    script: &str,
    timeout: Duration,
) -> Result<(ToolResult, Option<String>), ToolError> {
    let services = &context.services;
    let is_kernel = kernel.is_some();
    let mut own_process = None;
    let slot = kernel.unwrap_or(&mut own_process);
    let mut recorder = OutputRecorder::new(context)?;
    let spec = ProcessSpec { lock: Some(services.log.spool_path(&context.id)), ..spec };
    // A process keeps the sandbox that it started in, which may no longer cover a new secret file.
    let outdated =
        slot.take_if(|running| running.fingerprint != spec.fingerprint()).map(|outdated| outdated.id);
    context.record_intent(Effect::Command)?;
    let interpreter = match slot {
        Some(running) => {
            running.resume(spec).await;
            running
        }
        None => slot.insert(Interpreter::start(&services.keeper_pool, spec).await?),
    };
    let kernel = is_kernel.then(|| interpreter.id.clone());
    let began = Instant::now();
    let end = interpreter.run(script, timeout, &mut recorder).await?;
    let time = (!end.has_timed_out).then(|| began.elapsed());
    if let Some(interpreter) = own_process {
        interpreter.end().await;
    }
    let mut text = recorder.finish(&describe(&end, timeout, is_kernel), time)?;

    let ok = !end.has_timed_out && end.answer.as_ref().is_ok_and(|answer| answer.exit_code == 0);
    let was_cut_short = end.has_timed_out || end.answer.is_err();
    let Answer { names, figures, missing_module, unknown_name, .. } = end.answer.unwrap_or_default();
    let max_chars = context.max_result_chars / 4;
    if let Some(outdated) = outdated {
        let loss = history::describe_lost_kernel(&services.log, &context.agent, &outdated, max_chars)?;
        text += &format!("\n[This ran in a new process, since what the sandbox opens has changed. {loss}]");
    } else if let Some(name) = unknown_name.filter(|_| is_kernel) {
        text.extend(history::describe_lost_name(
            &services.log,
            &context.agent,
            &name,
            kernel.as_deref(),
            max_chars,
        )?);
    }
    let names =
        names.iter().take(MAX_NAMES).map(|name| one_line(&services.secrets.hide(name), 100)).collect();
    let images = store_figures(context, figures).await?;
    let cell = Some(Box::new(Cell { kernel, names, was_cut_short }));
    Ok((ToolResult { text, ok, images, cell, ..ToolResult::default() }, missing_module))
}

fn describe(end: &CellEnd, timeout: Duration, is_kernel: bool) -> String {
    let seconds = timeout.as_secs_f64();
    let others = count(end.other_processes, "task");
    match &end.answer {
        Ok(_) if end.has_timed_out && is_kernel => {
            format!(
                "timed out after {seconds} s and was interrupted; its variables are kept, and timeout_seconds gives it longer"
            )
        }
        _ if end.has_timed_out => {
            format!("timed out after {seconds} s and was ended; timeout_seconds gives it longer")
        }
        Err(exit) => exit.to_string(),
        Ok(answer) => match Exit::Code(answer.exit_code) {
            exit if end.other_processes == 0 => exit.to_string(),
            exit if is_kernel => {
                format!("{exit}; paused {others} that it left in the background, until your next Python call")
            }
            exit => format!("{exit}; ended {others} that it left in the background"),
        },
    }
}

/// Stores the cell's figures, and returns the references by which a model that can see is shown them.
async fn store_figures(context: &ToolContext, figures: Vec<Figure>) -> Result<Vec<Image>, ToolError> {
    if figures.is_empty() {
        return Ok(Vec::new());
    }
    let _guard = context.services.image_decode_lock.lock().await;
    let store = move |context: &ToolContext| {
        let mut references = Vec::new();
        for Figure { name, png } in figures.into_iter().take(MAX_FIGURES) {
            let Some(image) = BASE64_STANDARD.decode(png).ok().and_then(|bytes| images::prepare(bytes).ok())
            else {
                continue;
            };
            context.services.log.store_blob(&image.bytes)?;
            let name = one_line(&context.services.secrets.hide(&name), 200);
            references.push(Image { is_optional: true, ..image.to_reference(&name, "") });
        }
        Ok(references)
    };
    context.with_file_timeout(store).await
}
