//! Works out what a call needs the user's approval for, beyond what has been granted already.

use std::path::Path;

use super::permission::PermissionDecision;
use super::{Prepared, ToolContext, ToolError, loss};
use crate::messages::text::clip;
use crate::messages::{ApprovalRequest, Grant, Permission, Rules};
use crate::sandbox::{Access, SandboxBackend};

const MAX_NEEDS: usize = 10;

/// `None` if the call may run as it is. A refusal is a [`Problem`].
pub async fn request(
    call: &ToolContext,
    tool: &str,
    prepared: &Prepared,
    rules: &Rules,
) -> Result<Option<ApprovalRequest>, ToolError> {
    let is_outside = prepared.command.as_ref().is_some_and(|command| command.is_outside);
    let exactly_this = || match is_outside {
        true => Grant::Unconfined(prepared.action.clone()),
        false => Grant::Command(prepared.action.clone()),
    };
    let mut wanted: Vec<(Grant, String)> = Vec::new();
    match &prepared.ruling {
        PermissionDecision::Run => {}
        PermissionDecision::Refuse(reason) => return Err(reason.clone().into()),
        PermissionDecision::Ask(reason) if prepared.command.is_some() => {
            wanted.push((exactly_this(), reason.clone()))
        }
        PermissionDecision::Ask(reason) => wanted.push((Grant::Tool(tool.to_owned()), reason.clone())),
    }
    if let Some(needs) = prepared.needs.as_ref().filter(|_| !is_outside) {
        let gaps = call.survey().await?;
        let may_probe = gaps.is_empty();
        wanted.extend(gaps.into_iter().map(|(gap, reason)| {
            (Grant::Despite(gap), format!("{reason}, and a yes holds for this project"))
        }));
        if prepared.command.is_some() && asks_before_loss(rules) && !call.permit.allows(&exactly_this()) {
            let loss = loss::assess(call, &prepared.action, may_probe).await?;
            wanted.extend(loss.map(|reason| (exactly_this(), reason)));
        }
        wanted.extend(grants_for(call, needs)?);
    } else if let Some(needs) = &prepared.needs {
        wanted.extend(
            grants_for(call, needs)?.into_iter().filter(|(grant, _)| matches!(grant, Grant::Variable(_))),
        );
    }

    wanted.retain(|(grant, _)| !call.permit.allows(grant));
    let (mut grants, reasons): (Vec<Grant>, Vec<String>) = wanted.into_iter().unzip();
    grants.dedup();
    let reason = reasons.join("; ");
    match rules.answer {
        _ if grants.is_empty() => Ok(None),
        Permission::Deny => {
            Err(format!("Not run: it needs approval, since {reason}, and approval.mode is \"deny\". Do not try to get around this.").into())
        }
        _ => Ok(Some(ApprovalRequest { call: call.id.clone(), tool: tool.to_owned(), action: prepared.action.clone(), reason, grants })),
    }
}

/// It counts as a part of the built-in list of commands that ask.
fn asks_before_loss(rules: &Rules) -> bool {
    rules.answer != Permission::Allow
        && rules
            .ask_commands
            .as_ref()
            .is_none_or(|patterns| patterns.iter().any(|pattern| pattern == "default"))
}

/// What a tool's `needs` name and is not open yet, each with its reason for the user.
fn grants_for(call: &ToolContext, needs: &[String]) -> Result<Vec<(Grant, String)>, ToolError> {
    if needs.len() > MAX_NEEDS {
        return Err(format!(
            "Nothing was run: needs takes at most {MAX_NEEDS} items. Name a folder instead."
        )
        .into());
    }
    let (sandbox, mut grants) = (&call.services.sandbox, Vec::new());
    for need in needs.iter().map(|need| need.trim()).filter(|need| !need.is_empty()) {
        let variable = need
            .strip_prefix('$')
            .map(|name| name.trim_matches(['{', '}']))
            .filter(|name| !name.contains('/'));
        let grant = match (variable, need.strip_prefix(Access::Write.prefix())) {
            (Some(name), _) if sandbox.variable(name).is_none() => {
                return Err(format!(
                    "Nothing was run: the user has not set ${}, so there is nothing to ask for.",
                    clip(name, 60)
                )
                .into());
            }
            (Some(name), _) => sandbox.withholds(name).then(|| Grant::Variable(name.to_owned())),
            _ if sandbox.backend == SandboxBackend::Off => None,
            (None, Some(path)) => Some(call.paths().grant_for(path.trim(), Access::Write)?),
            (None, None) => Some(call.paths().grant_for(need.trim_start_matches("read:"), Access::Read)?),
        };
        let grant = grant.filter(|grant| !is_open_already(call, grant));
        if let Some(Grant::Read(path)) = &grant
            && !path.exists()
        {
            return Err(format!("Nothing was run: {} does not exist.", path.display()).into());
        }
        // A variable such as `SSH_AUTH_SOCK` is of no use without the place that it names.
        let named = variable.filter(|_| grant.is_some()).and_then(|name| sandbox.variable(name));
        let place = named.filter(|value| Path::new(value).is_absolute() && Path::new(value).exists());
        let place = place.and_then(|place| call.paths().grant_for(place, Access::Read).ok());
        grants.extend(
            grant.into_iter().chain(place).map(|grant| (grant.clone(), format!("it needs to {grant}"))),
        );
    }
    Ok(grants)
}

/// A model may list what it needs without knowing that it has it, and that must not stop the run.
fn is_open_already(call: &ToolContext, grant: &Grant) -> bool {
    let lacks_copy =
        |path: &Path| call.uncopied().iter().any(|place| place.starts_with(path) || path.starts_with(place));
    match grant {
        Grant::Read(path) => call.paths().is_open_to_commands(path, Access::Read),
        Grant::Write(path) => call.paths().is_open_to_commands(path, Access::Write) && !lacks_copy(path),
        _ => false,
    }
}
