//! Reads what a hook means by its exit code and its output, by the rules of Claude Code.

use serde_json::Value;

use crate::messages::text::{clip, one_line};
use crate::messages::{Hook, HookAnswer, HookDecision, HookEvent};
use crate::sandbox::Exit;

/// The most characters that each of a hook's texts may have.
const MAX_TEXT_CHARS: usize = 10_000;
/// What Node, Python and Ruby print, before they exit with 1, if a script or a module that it imports is missing.
const MISSING_CODE: [&str; 4] =
    ["Error: Cannot find module", "[ERR_MODULE_NOT_FOUND]", "ModuleNotFoundError: ", "(LoadError)"];

/// Returns the answer of a hook whose process has ended.
pub fn of_exit(hook: &Hook, exit: &Exit, stdout: &str, stderr: &str) -> HookAnswer {
    let cause = || one_line(stderr, 300);
    match exit {
        Exit::Code(0) => of_output(hook.event, stdout),
        Exit::Code(2) if can_block(hook.event) => {
            let reason =
                if stderr.trim().is_empty() { "it gave no reason".to_owned() } else { limited(stderr) };
            HookAnswer { decision: Some(HookDecision::Block), reason, ..HookAnswer::default() }
        }
        // A shell exits with these when it cannot run the program, and when the program is killed by a signal.
        Exit::Code(126 | 127) => of_failure(hook, format!("could not be started: {}", cause())),
        Exit::Code(1) if MISSING_CODE.iter().any(|words| stderr.contains(words)) => {
            let line = stderr.lines().find(|line| MISSING_CODE.iter().any(|words| line.contains(words)));
            of_failure(hook, format!("could not be started: {}", one_line(line.unwrap_or_default(), 300)))
        }
        Exit::Code(code @ 129..=159) => of_failure(hook, format!("was killed by signal {}", code - 128)),
        Exit::Code(code) => of_error(hook, format!("failed with exit code {code}: {}", cause())),
        Exit::NotStarted(_) => of_failure(hook, exit.to_string()),
        Exit::Signal(_) | Exit::Unknown => of_failure(hook, format!("was {exit}")),
    }
}

/// Returns the answer of a hook that has run in the sandbox. A guard that has failed there, or has missed a file, may
/// have meant to block its call.
pub fn in_sandbox(hook: &Hook, answer: HookAnswer, stderr: &str) -> HookAnswer {
    const CLOSED: [&str; 3] = ["No such file or directory", "Permission denied", "Read-only file system"];
    let is_guard = hook.event == HookEvent::PreToolUse && !answer.blocks();
    let missed = stderr.lines().find(|line| is_guard && CLOSED.iter().any(|words| line.contains(words)));
    let Some(failure) =
        answer.failure.clone().or(missed.map(|line| format!("has printed: {}", one_line(line, 300))))
    else {
        return answer;
    };
    let failure = format!("{failure} (it ran in the sandbox; see the setting \"sandbox.hooks\")");
    if is_guard { of_failure(hook, failure) } else { HookAnswer { failure: Some(failure), ..answer } }
}

/// Returns the answer of a hook that did not get to give one. A guard then blocks its call, since it may have meant to.
pub fn of_failure(hook: &Hook, failure: String) -> HookAnswer {
    failed(failure, hook.blocks_on_failure || hook.event == HookEvent::PreToolUse, hook.event)
}

/// Returns the answer of a hook that has run, and has reported an error of its own.
pub fn of_error(hook: &Hook, failure: String) -> HookAnswer {
    failed(failure, hook.blocks_on_failure, hook.event)
}

/// Returns the answer of a hook that has succeeded, and has printed this.
pub fn of_output(event: HookEvent, stdout: &str) -> HookAnswer {
    // A shell's start-up file may print something before the hook does.
    let parse = |text: &str| {
        serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok().filter(Value::is_object)
    };
    let takes_plain_text = matches!(event, HookEvent::SessionStart | HookEvent::UserPromptSubmit);
    let after_first_line = || parse(stdout.get(stdout.find("\n{")?..)?).filter(|_| !takes_plain_text);
    match parse(stdout).or_else(after_first_line) {
        Some(json) => of_json(event, &json),
        None if takes_plain_text => HookAnswer { context: limited(stdout), ..HookAnswer::default() },
        None => HookAnswer::default(),
    }
}

fn of_json(event: HookEvent, json: &Value) -> HookAnswer {
    let specific = &json["hookSpecificOutput"];
    let permission = &specific["decision"];
    let first_text =
        |values: &[&Value]| values.iter().find_map(|value| value.as_str()).map(limited).unwrap_or_default();
    let decision =
        match first_text(&[&specific["permissionDecision"], &permission["behavior"], &json["decision"]])
            .as_str()
        {
            "allow" | "approve" => Some(HookDecision::Allow),
            "ask" | "defer" => Some(HookDecision::Ask),
            "deny" | "block" if can_block(event) => Some(HookDecision::Block),
            _ => None,
        };
    let reason =
        first_text(&[&specific["permissionDecisionReason"], &permission["message"], &json["reason"]]);
    let must_stop = json["continue"] == false || permission["interrupt"] == true;
    let updated_input =
        [&specific["updatedInput"], &permission["updatedInput"]].into_iter().find(|input| input.is_object());
    let updated_output = [&specific["updatedToolOutput"], &specific["updatedMCPToolOutput"]];
    let is_for_model =
        !matches!(event, HookEvent::Notification | HookEvent::PreCompact | HookEvent::SessionEnd);
    HookAnswer {
        decision,
        stop: must_stop.then(|| json["stopReason"].as_str().map_or(reason.clone(), limited)),
        reason,
        context: if is_for_model {
            first_text(&[&specific["additionalContext"], &json["additionalContext"]])
        } else {
            String::new()
        },
        message: first_text(&[&json["systemMessage"]]),
        failure: None,
        updated_input: updated_input.map(Value::to_string),
        updated_output: updated_output
            .into_iter()
            .find(|output| !output.is_null())
            .map(output_text)
            .filter(|_| event == HookEvent::PostToolUse),
    }
}

/// Returns the text of a tool's output, which a hook may give in the form in which it got it.
fn output_text(output: &Value) -> String {
    let text = [output, &output["stdout"], &output["output"]].into_iter().find_map(Value::as_str);
    limited(&text.map_or_else(|| output.to_string(), str::to_owned))
}

fn failed(failure: String, blocks: bool, event: HookEvent) -> HookAnswer {
    let failure = failure.trim_end_matches([':', ' ']).to_owned();
    let decision = (blocks && can_block(event)).then_some(HookDecision::Block);
    HookAnswer { decision, reason: format!("it {failure}"), failure: Some(failure), ..HookAnswer::default() }
}

fn can_block(event: HookEvent) -> bool {
    use HookEvent::{Notification, PostCompact, SessionEnd, SessionStart, SubagentStart};
    !matches!(event, SessionStart | SubagentStart | Notification | PostCompact | SessionEnd)
}

fn limited(text: &str) -> String {
    clip(text.trim(), MAX_TEXT_CHARS).into_owned()
}
