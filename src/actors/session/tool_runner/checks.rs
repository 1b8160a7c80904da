//! Decides whether a call may run, and with which arguments. The agent's own rules come first, then the hooks, and last
//! the user's approval, so that the user is asked only about what will really run.

use std::sync::Arc;

use serde_json::json;

use super::approval::{self, Approval};
use crate::actors::session::context::RunContext;
use crate::actors::session::limits::Activity;
use crate::hooks::Occurrence;
use crate::journal::{self, Journal};
use crate::messages::{
    ApprovalRequest, Grant, HookDecision, HookEvent, HookSubject, Permission, ToolCall, Toolset,
};
use crate::skills::allowed;
use crate::tools::hooks::{self, Changes, Verdict};
use crate::tools::{self, PermissionDecision, PreparedCall, ToolContext, ToolError, agent_rules};

/// A call that may run, or else the message that tells the model why it may not.
pub type Checked = Result<PreparedCall, String>;

/// Parses a call, and checks it against the agent's tools and the restrictions of its skills.
pub fn prepare(session: &RunContext, context: &ToolContext, call: &ToolCall) -> Checked {
    let rules = &session.turn_config.rules;
    let grants = &context.grants;
    // The user may invoke a skill even where the model has no tool for that.
    let offered = if grants.is_invoked {
        &tools::offer(&[Toolset::Skills], "", false, &|_| true)
    } else {
        &*grants.prompt
    };
    tools::mcp::prepare(call, &session.services.servers, &grants.agent, rules)
        .unwrap_or_else(|| tools::prepare(call, offered, rules, &context.shell))
}

/// Makes all the checks of a call that has not acted yet, and gives `context` what the user has granted.
///
/// `earlier` is the approval request that an earlier run has stored. It stands whatever has changed since, because its
/// answer may have been a no.
pub async fn check(
    session: &RunContext,
    context: &mut ToolContext,
    call: &ToolCall,
    prepared: PreparedCall,
    earlier: Option<ApprovalRequest>,
    activity: &mut Option<Activity>,
) -> Result<PreparedCall, ToolError> {
    check_rules(context, call, &prepared)?;
    let verdict = hooks::before_call(context, HookEvent::PreToolUse, &call.name, &prepared).await?;
    let prepared = apply(session, context, call, prepared, &verdict)?;
    if session.turn_config.is_plan && tools::is_refused_in_plan(context, &call.name, &prepared) {
        return Err(
            "Not run: you are only planning, and can change nothing. Make it a step of your plan.".into()
        );
    }
    let mut reasons = Vec::new();
    if check_rules(context, call, &prepared)? == Permission::Ask {
        reasons.push(format!("the file of the agent {} says to ask", context.grants.agent.name));
    }
    if verdict.decision == Some(HookDecision::Ask) {
        reasons
            .push(format!("a hook asks for it: {}", verdict.reason).trim_end_matches([':', ' ']).to_owned());
    }
    permit(context, &prepared, &[]);
    let may_waive = verdict.decision == Some(HookDecision::Allow)
        && earlier.is_none()
        && !session.log.query(Journal::asks_before_edits)?;
    let request = match earlier {
        Some(earlier) => Some(earlier),
        None => {
            tools::request_for(context, &call.name, &prepared, &session.turn_config.rules, reasons).await?
        }
    };
    // Many hooks allow every command that they see no harm in. That must not open the sandbox.
    let is_waived = |request: &ApprovalRequest| {
        may_waive
            && !request.grants.is_empty()
            && request.grants.iter().all(|grant| matches!(grant, Grant::Command(_) | Grant::Tool(_)))
    };
    let Some(request) = request else { return Ok(prepared) };
    let grants = request.grants.clone();
    let prepared = if is_waived(&request) {
        prepared
    } else {
        obtain(session, context, call, prepared, request, activity).await?
    };
    permit(context, &prepared, &grants);
    Ok(prepared)
}

/// Returns a call that began to act before a crash, with the arguments that hooks gave it then.
pub async fn as_begun(
    session: &RunContext,
    context: &mut ToolContext,
    call: &ToolCall,
    prepared: PreparedCall,
) -> journal::Result<Checked> {
    let Verdict { arguments, .. } =
        hooks::before_call(context, HookEvent::PreToolUse, &call.name, &prepared).await?;
    permit(context, &prepared, &[]);
    Ok(arguments
        .map_or(Ok(prepared), |arguments| prepare(session, context, &ToolCall { arguments, ..call.clone() })))
}

/// Has the request answered, by a hook or else by the user.
async fn obtain(
    session: &RunContext,
    context: &ToolContext,
    call: &ToolCall,
    prepared: PreparedCall,
    request: ApprovalRequest,
    activity: &mut Option<Activity>,
) -> Result<PreparedCall, ToolError> {
    if !approval::is_requested(session, &request)? {
        let verdict =
            hooks::before_call(context, HookEvent::PermissionRequest, &call.name, &prepared).await?;
        if matches!(verdict.decision, Some(HookDecision::Allow | HookDecision::Block)) {
            let prepared = apply(session, context, call, prepared, &verdict)?;
            return check_rules(context, call, &prepared).map(|_| prepared);
        }
        let message = format!("hakase needs your permission to use {}", call.name);
        hooks::raise(context, notification(context, "permission_prompt", &message), Changes::Ignored).await?;
    }
    *activity = None;
    let approval = approval::obtain(session, &context.agent, request).await?;
    *activity = Some(session.limit_tracker.begin_activity());
    match approval {
        Approval::Granted => Ok(prepared),
        Approval::Denied(reason) => Err(reason.into()),
    }
}

/// Returns the call as the hooks have left it, or fails if they have blocked it.
fn apply(
    session: &RunContext,
    context: &ToolContext,
    call: &ToolCall,
    prepared: PreparedCall,
    verdict: &Verdict,
) -> Result<PreparedCall, ToolError> {
    match (verdict.decision, &verdict.arguments) {
        (Some(HookDecision::Block), _) => {
            Err(format!("Not run: the user's hook has blocked it: {}", verdict.reason).into())
        }
        (_, Some(arguments)) => {
            let changed =
                prepare(session, context, &ToolCall { arguments: arguments.clone(), ..call.clone() });
            Ok(changed
                .map_err(|problem| format!("The user's hook has changed the call's arguments. {problem}"))?)
        }
        (_, None) => Ok(prepared),
    }
}

/// Fails if the user's rules, a skill or the agent's file forbids the call. Otherwise returns what that file says.
fn check_rules(
    context: &ToolContext,
    call: &ToolCall,
    prepared: &PreparedCall,
) -> Result<Permission, ToolError> {
    let grants = &context.grants;
    let paths = &context.services.sandbox.paths;
    if let Some(reason) = allowed::refusal(&grants.restrictions, &call.name, &prepared.subjects, paths) {
        return Err(reason.into());
    } else if let PermissionDecision::Refuse(reason) = &prepared.permission {
        return Err(reason.clone().into());
    }
    match agent_rules::judge(&grants.agent, &call.name, &prepared.subjects, paths) {
        _ if grants.is_invoked => Ok(Permission::Allow),
        Permission::Deny => Err(agent_rules::refusal(&grants.agent, &call.name).into()),
        permission => Ok(permission),
    }
}

/// Gives the context the sandbox's permit for this call, with these grants.
fn permit(context: &mut ToolContext, prepared: &PreparedCall, grants: &[Grant]) {
    context.permit =
        Arc::new(context.services.sandbox.permit(grants).for_line(prepared.line().unwrap_or_default()));
}

/// Returns the occurrence that tells hooks that this call waits for the user.
fn notification(context: &ToolContext, kind: &str, message: &str) -> Occurrence {
    Occurrence {
        event: HookEvent::Notification,
        subject: HookSubject::Call(context.id.clone()),
        part: 0,
        names: vec![kind.to_owned()],
        input: json!({"notification_type": kind, "message": message}),
    }
}
