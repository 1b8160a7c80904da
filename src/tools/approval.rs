//! Works out what the user must approve before a call runs, beyond what has been granted already.

use std::path::Path;

use super::permission::PermissionDecision;
use super::{PreparedCall, ToolContext, ToolError, data_loss, edit_mode, memory};
use crate::journal::Journal;
use crate::messages::text::clip;
use crate::messages::{ApprovalRequest, Grant, Permission, Rules};
use crate::sandbox::{Access, SandboxBackend};

const MAX_NEEDS: usize = 10;

/// Returns the approval request for a call, or `None` if the call may run without one.
///
/// A request combines the user's permission rules, the gaps in the sandbox, the work that a command would discard,
/// the call's `needs` and the `further_reasons` of hooks and of the agent's file. A call that is refused outright gives
/// a [`ToolError`].
pub async fn request(
    context: &ToolContext,
    tool: &str,
    prepared: &PreparedCall,
    rules: &Rules,
    further_reasons: Vec<String>,
) -> Result<Option<ApprovalRequest>, ToolError> {
    let is_outside = prepared.command.as_ref().is_some_and(|command| command.is_outside);
    let command_grant = || match is_outside {
        true => Grant::Unconfined(prepared.action.clone()),
        false => Grant::Command(prepared.action.clone()),
    };
    let mut wanted: Vec<(Grant, String)> = Vec::new();
    match &prepared.permission {
        PermissionDecision::Run => {}
        PermissionDecision::Refuse(reason) => return Err(reason.clone().into()),
        PermissionDecision::Ask(reason) if prepared.command.is_some() => {
            wanted.push((command_grant(), reason.clone()))
        }
        PermissionDecision::Ask(reason) => wanted.push((Grant::Tool(tool.to_owned()), reason.clone())),
    }
    if let Some(needs) = prepared.needs.as_ref().filter(|_| !is_outside) {
        let gaps = context.unaccepted_gaps().await?;
        let may_probe = gaps.is_empty();
        wanted.extend(gaps.into_iter().map(|(gap, reason)| {
            (Grant::Despite(gap), format!("{reason}, and a yes holds for this project"))
        }));
        if prepared.command.is_some() && asks_before_loss(rules) && !context.permit.allows(&command_grant()) {
            let loss = data_loss::assess(context, &prepared.action, may_probe).await?;
            wanted.extend(loss.map(|reason| (command_grant(), reason)));
        }
        wanted.extend(grants_for(context, needs)?);
    } else if let Some(needs) = &prepared.needs {
        wanted.extend(
            grants_for(context, needs)?.into_iter().filter(|(grant, _)| matches!(grant, Grant::Variable(_))),
        );
    }

    wanted.retain(|(grant, _)| !context.permit.allows(grant));
    let (mut grants, mut reasons): (Vec<Grant>, Vec<String>) = wanted.into_iter().unzip();
    grants.dedup();
    // No grant lifts this question, since the user has only just chosen to be asked.
    if context.services.log.query(Journal::asks_before_edits)? && edit_mode::may_edit(tool, prepared) {
        reasons.push("you have chosen to be asked before edits".to_owned());
    }
    let mut action = prepared.action.clone();
    let mut is_refusable = !grants.is_empty() || !further_reasons.is_empty();
    reasons.extend(further_reasons);
    if rules.answer != Permission::Allow
        && let Some((text, reason)) = memory::needed_approval(context, tool, prepared)?
    {
        action = text;
        is_refusable = true;
        reasons.push(reason);
    }
    if reasons.is_empty() {
        return Ok(None);
    }
    let reason = reasons.join("; ");
    if rules.answer == Permission::Deny && is_refusable {
        let refusal = format!(
            "Not run: it needs approval, since {reason}, and approval.mode is \"deny\". Do not try to get around this."
        );
        return Err(refusal.into());
    }
    Ok(Some(ApprovalRequest { call: context.id.clone(), tool: tool.to_owned(), action, reason, grants }))
}

/// Returns whether a command that would discard the user's work needs approval. This check counts as a part of the
/// `"default"` entry of `sandbox.ask_commands`.
fn asks_before_loss(rules: &Rules) -> bool {
    rules.answer != Permission::Allow
        && rules
            .ask_commands
            .as_ref()
            .is_none_or(|patterns| patterns.iter().any(|pattern| pattern == "default"))
}

/// Returns a grant for each item of a call's `needs` that is not accessible yet, with its reason for the user.
fn grants_for(context: &ToolContext, needs: &[String]) -> Result<Vec<(Grant, String)>, ToolError> {
    if needs.len() > MAX_NEEDS {
        return Err(format!(
            "Nothing was run: needs takes at most {MAX_NEEDS} items. Name a folder instead."
        )
        .into());
    }
    let sandbox = &context.services.sandbox;
    let mut grants = Vec::new();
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
            (None, Some(path)) => Some(context.paths().grant_for(path.trim(), Access::Write)?),
            (None, None) => Some(context.paths().grant_for(need.trim_start_matches("read:"), Access::Read)?),
        };
        let grant = grant.filter(|grant| !is_open_already(context, grant));
        if let Some(Grant::Read(path)) = &grant
            && !path.exists()
        {
            return Err(format!("Nothing was run: {} does not exist.", path.display()).into());
        }
        // A variable such as `SSH_AUTH_SOCK` is of no use without the place that it names.
        let named = variable.filter(|_| grant.is_some()).and_then(|name| sandbox.variable(name));
        let place = named.filter(|value| Path::new(value).is_absolute() && Path::new(value).exists());
        let place = place.and_then(|place| context.paths().grant_for(place, Access::Read).ok());
        grants.extend(
            grant.into_iter().chain(place).map(|grant| (grant.clone(), format!("it needs to {grant}"))),
        );
    }
    Ok(grants)
}

/// Returns whether commands already have this access. A model may ask for something without knowing that it has it,
/// and that must not stop the run.
fn is_open_already(context: &ToolContext, grant: &Grant) -> bool {
    let lacks_copy = |path: &Path| {
        context.paths_without_backup().iter().any(|place| place.starts_with(path) || path.starts_with(place))
    };
    match grant {
        Grant::Read(path) => context.paths().is_open_to_commands(path, Access::Read),
        Grant::Write(path) => context.paths().is_open_to_commands(path, Access::Write) && !lacks_copy(path),
        _ => false,
    }
}
