//! Runs one inline command of a skill, whose output becomes a part of its text.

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

pub struct Inline<'a> {
    pub command: &'a str,
    /// The shell gets these as `$1` and so on, and never reads them as code.
    pub arguments: &'a [&'a str],
    pub variables: &'a BTreeMap<String, String>,
}

impl Inline<'_> {
    /// What it prints on standard output, with a note if it did not simply succeed.
    pub async fn output(&self, call: &ToolContext) -> Result<String, ToolError> {
        let (services, &Self { command, arguments, variables: env }) = (&call.services, self);
        let invocation = Invocation { command, args: &[], working_dir: ".", env, is_check: false };
        let mut job = invocation.audited(call, &Shell::of(call).without_variables(), "")?;
        job.args.extend(["sh"].iter().chain(arguments).map(|word| (*word).to_owned()));
        let mut job = call.confine(job, Network::AsSet)?;
        services.log.create_spool_file(&call.id)?;
        job.lock = Some(services.log.spool_path(&call.id));
        let mut process = services.keeper_pool.start(&job, false).await.map_err(not_started)?;
        let (mut printed, mut complaints, mut cut) = (Vec::new(), Vec::new(), None);
        let mut deadline = std::pin::pin!(tokio::time::sleep(TIMEOUT));
        let exit = loop {
            let reason = tokio::select! {
                output = process.next() => match output {
                    Output::Ended { exit, .. } => break exit,
                    Output::Printed(stream, bytes) => {
                        let kept = if stream == Stream::Stdout { &mut printed } else { &mut complaints };
                        kept.extend(bytes.iter().take((2 * MAX_BYTES).saturating_sub(kept.len())));
                        (printed.len() > MAX_BYTES).then(|| format!("is cut at {}", size(MAX_BYTES as u64)))
                    }
                },
                () = &mut deadline, if cut.is_none() => Some(format!("timed out after {} s", TIMEOUT.as_secs())),
            };
            if cut.is_none() && reason.is_some() {
                cut = reason;
                process.cancel().await;
            }
        };
        // Hidden before the cut, which could fall inside a key.
        let show = |bytes: &[u8]| {
            let mut redactor = services.secrets.redactor();
            // Our own cut may fall inside a character, which is no fault of the output.
            let is_whole = bytes.len() < 2 * MAX_BYTES;
            let shown = Screen::render(&redactor.push_bytes(bytes, is_whole));
            (services.secrets.hide(&shown).into_owned(), redactor.encoding_note())
        };
        let (printed, encoding_note) = show(&printed);
        let (complaints, _) = show(&complaints);
        let printed = printed.split_at(printed.floor_char_boundary(MAX_BYTES)).0.trim_end();
        let printed = match encoding_note {
            Some(note) => format!("{printed} [{note}]"),
            None => printed.to_owned(),
        };
        let failure =
            (exit != Exit::Code(0)).then(|| format!("failed with {exit}: {}", one_line(&complaints, 300)));
        Ok(match cut.or(failure) {
            Some(note) => format!("{printed} [`{}` {note}]", one_line(command, 100)),
            None => printed,
        })
    }
}
