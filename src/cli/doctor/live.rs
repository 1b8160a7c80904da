//! `hakase doctor --live`: tries the main model for real, and prints a table that can go into a bug report.

use std::io::Cursor;
use std::process::ExitCode;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use image::{ImageFormat, Rgb, RgbImage};

use super::{Finding, Verdict};
use crate::cli::{Context, Error, Result};
use crate::config::{Connection, Server};
use crate::messages::text::one_line;
use crate::messages::{Digest, Image, Spent, Usage};
use crate::providers::{LocalServer, Model, TrialOutcome, TrialStep};
use crate::sandbox::KeeperPool;
use crate::ui;

const IMAGE_SIDE: u32 = 64;

pub async fn execute(context: &Context, json: bool) -> Result {
    let mut connection = context.connection(&context.current_folder()?)?;
    // The server runs until this variable is dropped.
    let _local_server = match &connection.model.server {
        Server::Remote(_) => None,
        Server::Local(local) => {
            context.note("starting llama-server");
            let keeper_pool = KeeperPool::new(&context.env, &connection.secrets);
            let started = LocalServer::start(local, &keeper_pool, context.env.get("HF_TOKEN")).await;
            let (server, remote) =
                started.map_err(|cause| Error::Failed(connection.secrets.hide(&cause).into_owned()))?;
            connection.model.server = Server::Remote(remote);
            Some(server)
        }
    };
    let model = Model::standalone(&connection, &context.home);
    context.note(&format!("trying {} with up to five small requests", model.name()));
    let (steps, usage) = model.run_trial(red_image()?).await;

    let mut findings = vec![Verdict::Ok.finding("model", describe(&connection))];
    findings.extend(steps.into_iter().map(finding));
    findings.extend(total(&usage).summary().map(|cost| Verdict::Ok.finding("usage", cost)));
    // The address's path may hold a credential, and a server may quote it in an error.
    if let Server::Remote(remote) = &connection.model.server {
        connection.secrets.add(remote.base_url.path_segments().into_iter().flatten().map(str::to_owned));
    }
    for finding in &mut findings {
        finding.detail = connection.secrets.hide_clipped(&finding.detail);
    }
    if json {
        ui::print_json(&findings)?;
    } else {
        ui::print(&markdown_table(&findings))?;
    }
    let has_failed = findings.iter().any(|finding| finding.status == Verdict::Failed);
    Ok(ExitCode::from(u8::from(has_failed)))
}

/// Names the model, its server and this build. It gives only the origin of the server's address, since a path
/// or a query may hold a credential.
fn describe(Connection { model, .. }: &Connection) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let system = std::env::consts::OS;
    let provider = model.provider.name();
    let origin = model.origin();
    format!("{} on {provider} at {origin}; hakase {version} on {system}", model.name)
}

fn finding(TrialStep { name, outcome }: TrialStep) -> Finding {
    match outcome {
        TrialOutcome::Passed(detail) => Verdict::Ok.finding(name, detail),
        TrialOutcome::Doubtful(detail) => Verdict::Warning.finding(name, detail),
        TrialOutcome::Skipped(reason) => Verdict::Skipped.finding(name, reason),
        TrialOutcome::Failed(failure) => Finding {
            remedy: failure.remedy().map(str::to_owned),
            ..Verdict::Failed.finding(name, failure.message_without_remedy())
        },
    }
}

fn total(calls: &[Usage]) -> Spent {
    let sum = |tokens: fn(&Usage) -> u64| calls.iter().map(tokens).fold(0, u64::saturating_add);
    Spent {
        steps: calls.len() as u64,
        input_tokens: sum(|usage| usage.input_tokens),
        cached_tokens: sum(|usage| usage.cached_tokens),
        output_tokens: sum(|usage| usage.output_tokens),
        cost_usd: calls.iter().filter_map(|usage| usage.cost_usd).fold(0.0, |sum, cost| sum + cost),
        unpriced_calls: sum(|usage| usage.cost_usd.is_none().into()),
    }
}

/// Formats the findings as a Markdown table. It escapes what a server has said, so that this stays plain
/// text.
fn markdown_table(findings: &[Finding]) -> String {
    let mut lines =
        vec![format!("| {:19} | Result  | Detail |", "Check"), format!("|{:-<21}|---------|--------|", "")];
    for Finding { check, status, detail, remedy } in findings {
        let status = match status {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failed => "failed",
            Verdict::Skipped => "skipped",
        };
        let detail = remedy.as_ref().map_or(detail.clone(), |remedy| format!("{detail}. {remedy}"));
        let detail = ui::sanitize(&one_line(&detail, 1_000))
            .replace('|', "\\|")
            .replace('<', "\\<")
            .replace('[', "\\[");
        lines.push(format!("| {check:19} | {status:7} | {detail} |"));
    }
    lines.join("\n")
}

/// Returns a red square for the test of vision, and its bytes in Base64.
fn red_image() -> Result<(Image, String)> {
    let mut png = Vec::new();
    let pixels = RgbImage::from_pixel(IMAGE_SIDE, IMAGE_SIDE, Rgb([255, 0, 0]));
    pixels
        .write_to(&mut Cursor::new(&mut png), ImageFormat::Png)
        .map_err(|error| Error::Failed(error.to_string()))?;
    let image = Image {
        is_optional: false,
        name: "red.png".to_owned(),
        media_type: "image/png".to_owned(),
        digest: Digest::of(&png),
        question: String::new(),
    };
    Ok((image, BASE64_STANDARD.encode(png)))
}
