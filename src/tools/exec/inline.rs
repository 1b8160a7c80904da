//! Runs one of a skill's inline commands, whose output becomes a part of the skill's text.

use std::collections::BTreeMap;
use std::time::Duration;

use super::invocation::Invocation;
use super::not_started;
use super::state::Shell;
use crate::documents::Screen;
use crate::messages::text::{one_line, size};
use crate::sandbox::{Exit, Network, Output, Stream};
use crate::tools::{ToolContext, ToolError};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 32 << 10;

/// A command that is written as ``!`command` `` in the body of a skill.
pub struct Inline<'a> {
    pub command: &'a str,
    /// The values of `$0`, `$1` and so on. The shell gets them as arguments, and never reads them as code.
    pub arguments: &'a [&'a str],
    pub variables: &'a BTreeMap<String, String>,
}

impl Inline<'_> {
    /// Runs the command and returns its standard output, with a note if it failed, timed out or was cut.
    pub async fn output(&self, context: &ToolContext) -> Result<String, ToolError> {
        let services = &context.services;
        let Self { command, arguments, variables: env } = *self;
        let invocation = Invocation { command, args: &[], working_dir: ".", env, is_check: false };
        let mut spec =
            invocation.audited_process_spec(context, &Shell::of(context).without_variables(), "")?;
        spec.args.extend(arguments.iter().map(|word| (*word).to_owned()));
        let mut spec = context.confine(spec, Network::AsSet)?;
        services.log.create_spool_file(&context.id)?;
        spec.lock = Some(services.log.spool_path(&context.id));
        let mut process = services.keeper_pool.start(&spec, false).await.map_err(not_started)?;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let mut cut = None;
        let mut deadline = std::pin::pin!(tokio::time::sleep(TIMEOUT));
        let exit = loop {
            let reason = tokio::select! {
                output = process.next() => match output {
                    Output::Ended { exit, .. } => break exit,
                    Output::Printed(stream, bytes) => {
                        let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
                        kept.extend(bytes.iter().take((2 * MAX_BYTES).saturating_sub(kept.len())));
                        (stdout.len() > MAX_BYTES).then(|| format!("is cut at {}", size(MAX_BYTES as u64)))
                    }
                },
                () = &mut deadline, if cut.is_none() => Some(format!("timed out after {} s", TIMEOUT.as_secs())),
            };
            if cut.is_none() && reason.is_some() {
                cut = reason;
                process.cancel().await;
            }
        };
        // Secrets are redacted before the output is cut, because the cut could fall inside a key.
        let show = |bytes: &[u8]| {
            let mut redactor = services.secrets.redactor();
            // Our own cut may fall inside a character, which is no fault of the output.
            let is_whole = bytes.len() < 2 * MAX_BYTES;
            let shown = Screen::render(&redactor.push_bytes(bytes, is_whole));
            (services.secrets.hide(&shown).into_owned(), redactor.encoding_note())
        };
        let (stdout, encoding_note) = show(&stdout);
        let (stderr, _) = show(&stderr);
        let stdout = stdout.split_at(stdout.floor_char_boundary(MAX_BYTES)).0.trim_end();
        let stdout = match encoding_note {
            Some(note) => format!("{stdout} [{note}]"),
            None => stdout.to_owned(),
        };
        let failure =
            (exit != Exit::Code(0)).then(|| format!("failed with {exit}: {}", one_line(&stderr, 300)));
        Ok(match cut.or(failure) {
            Some(note) => format!("{stdout} [`{}` {note}]", one_line(command, 100)),
            None => stdout,
        })
    }
}
