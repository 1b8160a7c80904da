//! The findings about a fleet: one line in `hakase doctor`, and all of `hakase fleet doctor`.

use std::path::Path;
use std::process::ExitCode;

use super::{Finding, Verdict};
use crate::cli::{Context, Result};
use crate::messages::fleet::Check;
use crate::ui;

/// Says which fleet the settings name, if they name one. This reaches no service.
pub(super) fn overview(context: &Context, workspace: &Path) -> Option<Finding> {
    let config = match context.with_notices(|_| {}).fleet_config(workspace) {
        Ok(config) => config,
        Err(error) => return Some(Verdict::Failed.finding("fleet", error.to_string())),
    };
    let services = config.services?;
    let kind = if config.is_trial { "a trial, with " } else { "" };
    let detail =
        format!("{kind}Temporal at {} and the bucket {}", services.temporal.address, services.bucket.name);
    Some(match context.require_fleet_program() {
        Ok(_) => Verdict::Ok.finding("fleet", detail).with_remedy("`hakase fleet doctor` tries both."),
        Err(error) => Verdict::Warning.finding("fleet", detail).with_remedy(error.to_string()),
    })
}

pub async fn execute(context: &Context, json: bool) -> Result {
    let finding = |Check { name, is_ok, detail }| {
        let check = ["temporal", "bucket", "writes", "workers"]
            .into_iter()
            .find(|known| *known == name)
            .unwrap_or("fleet");
        let problem = if check == "workers" { Verdict::Warning } else { Verdict::Failed };
        if is_ok { Verdict::Ok } else { problem }.finding(check, detail)
    };
    let findings = Vec::from_iter(context.check_fleet().await?.into_iter().map(finding));
    if json {
        ui::print_json(&findings)?;
    } else {
        ui::print(
            &Vec::from_iter(findings.iter().map(|finding| finding.render(context.palette()))).join("\n"),
        )?;
    }
    Ok(if findings.iter().any(|finding| finding.status == Verdict::Failed) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}
