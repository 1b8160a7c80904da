//! Decides what an agent does next.

use super::loop_detector::{NUDGE, NUDGE_AFTER, STOP_AFTER};
use super::transcript::{CallState, Transcript};
use super::{Question, in_background};
use crate::messages::{Entry, Finish, MessageKind, ToolCall, ToolResult};
use crate::tools::{self, Concurrency};

/// The most times that the model is asked to continue an answer which the output limit has cut off.
const MAX_CONTINUATIONS: usize = 3;

/// The next thing that an agent must do.
#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    CallModel,
    /// These calls may run now. Some may be running already.
    RunCalls(Vec<&'a ToolCall>),
    /// This call loads a skill that came with a message. It runs before the model sees the message.
    LoadSkill(&'a ToolCall),
    /// The agent stores these entries, and then decides again.
    Record(Vec<Entry>),
    /// The agent waits for the user to answer this question.
    AwaitAnswer(&'a Question),
    /// The agent waits for this many sub-agents.
    AwaitSubAgents(usize),
    /// The model has given this answer, which is yet to be [reviewed](super::review).
    Answer(String),
    /// The agent fails for this reason.
    Fail(String),
    /// The agent has ended, and has nothing to do.
    Idle,
}

/// Returns what the agent must do next. This depends on the transcript alone, which is why a restart needs no
/// code of its own.
pub fn next_step(transcript: &Transcript) -> Step<'_> {
    if transcript.has_ended() {
        return Step::Idle;
    }
    if let Some((_, question)) = transcript.server_questions.first() {
        return await_answer(question, transcript);
    }
    if transcript.unfinished_calls().next().is_some() {
        return finish_calls(transcript);
    }
    let hooks = &transcript.hook_state;
    if let Some(reason) = [&hooks.dropped_prompt, &hooks.stop, &transcript.guidance_state.skill_failure]
        .into_iter()
        .flatten()
        .next()
    {
        return Step::Fail(reason.clone());
    }
    if let Some(skill) = transcript.guidance_state.pending_skills.first() {
        return if skill.is_delegated { Step::AwaitSubAgents(1) } else { Step::LoadSkill(&skill.call) };
    }
    let inbox = &transcript.context.inbox;
    let Some(reply) = transcript.last_reply() else {
        return Step::CallModel;
    };
    let fail = |reason: &str| Step::Fail(reason.to_owned());
    let notify = |text: &str| Step::Record(vec![Entry::message(MessageKind::Notice, text)]);
    if let Some(call) = reply.calls.first() {
        return match transcript.loop_detector.stale_steps {
            _ if inbox.iter().any(|message| message.is(MessageKind::Notice)) => Step::CallModel,
            NUDGE_AFTER => notify(NUDGE),
            steps @ STOP_AFTER.. => fail(&format!(
                "the model is in a loop: for {steps} steps it has only repeated calls, such as {}, with the same results",
                tools::unwrapped(call).name
            )),
            _ => Step::CallModel,
        };
    }
    if !inbox.is_empty() {
        return Step::CallModel;
    }
    match reply.finish {
        Finish::Filtered => fail("the provider's content filter cut the answer off"),
        Finish::OutputLimit if transcript.answer_parts.len() > MAX_CONTINUATIONS => {
            fail("the answer was cut off by the model's output limit again and again")
        }
        Finish::OutputLimit => {
            notify("The output limit cut your reply off. Go on from exactly where it stopped.")
        }
        Finish::Done if !transcript.awaited_delegations.is_empty() => {
            Step::AwaitSubAgents(transcript.awaited_delegations.len())
        }
        Finish::Done => Step::Answer(transcript.answer_parts.concat()),
    }
}

/// Returns the next step while the last reply still has unfinished calls.
fn finish_calls(transcript: &Transcript) -> Step<'_> {
    let finished = |call: &ToolCall, result| Entry::CallFinished {
        call: call.id.clone(),
        tool: tools::unwrapped(call).name.clone(),
        result,
    };

    if transcript.context.inbox.iter().any(|message| message.is(MessageKind::Prompt)) {
        let open = transcript.unfinished_calls().filter(|(_, state)| **state == CallState::Open);
        let result =
            || ToolResult::failure("Not run: the turn was interrupted, and the user has sent a new request.");
        let skipped: Vec<Entry> = open.map(|(call, _)| finished(call, result())).collect();
        if !skipped.is_empty() {
            return Step::Record(skipped);
        }
    }
    if let Some(reason) = transcript.skip_reason {
        let result = || ToolResult::failure(format!("Not run, since {reason}."));
        let skipped = Vec::from_iter(open_writes(transcript).map(|call| finished(call, result())));
        if !skipped.is_empty() {
            return Step::Record(skipped);
        }
    }
    let runnable = runnable(transcript);
    if !runnable.is_empty() {
        return Step::RunCalls(runnable);
    }
    let mut still_running = Vec::new();
    for (call, state) in transcript.unfinished_calls() {
        match state {
            CallState::Asked(question) => return await_answer(question, transcript),
            CallState::Delegated(Some(agent)) => still_running.push((call, agent)),
            _ => {}
        }
    }
    // Only sub-agents are left. The user's message must not wait for them, so they move to the background.
    if transcript.context.inbox.iter().any(|message| message.is_from_user()) && !still_running.is_empty() {
        let release = |(call, agent)| finished(call, in_background(agent, "is still running"));
        return Step::Record(still_running.into_iter().map(release).collect());
    }
    Step::AwaitSubAgents(transcript.unfinished_calls().count())
}

fn await_answer<'a>(question: &'a Question, transcript: &Transcript) -> Step<'a> {
    question
        .result_from_inbox(transcript)
        .map_or(Step::AwaitAnswer(question), |entry| Step::Record(vec![entry]))
}

/// Returns the calls that have not begun, and could change something. The model wrote them on the assumption that the
/// calls before them would have done their work, as it does a commit or a test run.
fn open_writes(transcript: &Transcript) -> impl Iterator<Item = &ToolCall> {
    let open = transcript.unfinished_calls().filter(|(_, state)| **state == CallState::Open);
    open.map(|(call, _)| call).filter(|call| concurrency_of(call) != Concurrency::Read)
}

fn concurrency_of(call: &ToolCall) -> Concurrency {
    tools::concurrency_of(&tools::unwrapped(call).name)
}

/// Returns the calls that may run now. Reads and delegations run together up to the next exclusive call,
/// which runs alone.
fn runnable(transcript: &Transcript) -> Vec<&ToolCall> {
    let mut runnable = Vec::new();
    let mut is_reading = false;
    for (call, state) in
        transcript.unfinished_calls().filter(|(_, state)| !matches!(state, CallState::Delegated(_)))
    {
        let concurrency = concurrency_of(call);
        if matches!(state, CallState::Open | CallState::Acting)
            && !(concurrency == Concurrency::Exclusive && is_reading)
        {
            runnable.push(call);
        }
        match concurrency {
            Concurrency::Read => is_reading = true,
            Concurrency::Delegation => {}
            Concurrency::Exclusive => break,
        }
    }
    runnable
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::{AgentId, Effect, Record, Reply, Seq, Timestamp, Turn};

    fn fold(entries: impl IntoIterator<Item = Entry>) -> Transcript {
        let mut transcript = Transcript::default();
        for (entry, seq) in entries.into_iter().zip(1..) {
            transcript.apply(Record {
                seq: Seq(seq),
                at: Timestamp(0),
                agent: AgentId::orchestrator(),
                entry,
            });
        }
        transcript
    }

    fn message(kind: MessageKind, text: &str) -> Entry {
        Entry::message(kind, text)
    }

    /// The calls get the ids "0", "1" and so on.
    fn calls(tools: &[&str]) -> Entry {
        let call = |(n, name): (usize, &&str)| ToolCall {
            id: n.to_string().as_str().into(),
            provider_id: Some("same".into()),
            name: name.to_string(),
            arguments: "{}".into(),
            flaw: None,
        };
        Entry::Replied {
            heard: Seq(1),
            reply: Reply { calls: tools.iter().enumerate().map(call).collect(), ..Reply::default() },
        }
    }

    fn says(heard: i64, text: &str, finish: Finish) -> Entry {
        Entry::Replied { heard: Seq(heard), reply: Reply { text: text.into(), finish, ..Reply::default() } }
    }

    fn done(call: &str) -> Entry {
        Entry::CallFinished { call: call.into(), tool: String::new(), result: ToolResult::success("ok") }
    }

    #[test]
    fn reads_run_together_and_a_write_runs_alone() {
        let reply =
            calls(&["read_file", "search_files", "patch", "read_file", "delegate_task", "system_exec"]);
        for (finished, expected) in [("", "01"), ("1", "0"), ("01", "2"), ("012", "34"), ("0123", "45")] {
            let results = finished.chars().map(|id| done(&id.to_string()));
            let transcript =
                fold([message(MessageKind::Prompt, "go"), reply.clone()].into_iter().chain(results));
            let Step::RunCalls(calls) = next_step(&transcript) else { panic!("after {finished}") };
            assert_eq!(calls.iter().map(|call| call.id.as_str()).collect::<String>(), expected);
        }
    }

    #[test]
    fn a_message_that_the_answer_did_not_hear_follows_it() {
        let transcript = fold([
            message(MessageKind::Prompt, "go"),
            message(MessageKind::Interjection, "late"),
            says(1, "answer", Finish::Done),
        ]);
        assert_eq!(next_step(&transcript), Step::CallModel);
        assert_eq!(
            *transcript.context.all().last().unwrap().turn,
            Turn::User("USER INTERJECTION: late".to_owned().into())
        );
    }

    #[test]
    fn an_answer_in_parts_is_joined() {
        let transcript = fold([
            message(MessageKind::Prompt, "go"),
            says(1, "one ", Finish::OutputLimit),
            message(MessageKind::Notice, "go on"),
            says(3, "two", Finish::Done),
        ]);
        assert_eq!(next_step(&transcript), Step::Answer("one two".into()));
    }

    #[test]
    fn a_new_prompt_skips_the_calls_that_have_not_acted() {
        let transcript = fold([
            message(MessageKind::Prompt, "go"),
            calls(&["system_exec", "system_exec"]),
            Entry::Intent { call: "0".into(), effect: Effect::Command },
            message(MessageKind::Prompt, "do something else"),
        ]);
        let Step::Record(entries) = next_step(&transcript) else { panic!() };
        assert_eq!(entries.iter().map(|entry| entry.call().unwrap().as_str()).collect::<Vec<_>>(), ["1"]);
    }

    #[test]
    fn calls_with_one_provider_id_get_different_ones() {
        let transcript = fold([message(MessageKind::Prompt, "go"), calls(&["a", "b"])]);
        let calls = &transcript.last_reply().unwrap().calls;
        assert_eq!(
            calls.iter().map(|call| call.provider_id.as_deref()).collect::<Vec<_>>(),
            [Some("same"), None]
        );
    }
}
