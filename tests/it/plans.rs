//! Plans, typed answers and the review agent.

use crate::support::*;

const PLAN: &str = "I have looked.\n\n1. **Add** a\n   - in detail\n2. Test it\n\nRisks:\n\n1. a risk";

fn write(path: &str) -> Answer {
    call("write_file", json!({"path": path, "content": "x"}))
}

#[test]
fn a_plan_changes_nothing_by_any_means() {
    for settings in sandboxes(json!({})) {
        let attempts = [
            exec("cat notes; git commit --allow-empty -m x; python3 -c 'open(\"notes\", \"w\")'"),
            exec("echo x > made"),
            write("made"),
            call("system_exec", json!({"command": "touch made", "outside_sandbox": true})),
            call("system_exec", json!({"command": "touch made", "needs": ["write:."]})),
            call("python_interpreter", json!({"code": "open('made', 'w')"})),
            delegate("help"),
        ];
        let rig = Rig::outside_tmp(team(steps(attempts), steps([exec("touch made"), write("made")])))
            .configured(settings)
            .with_repository();
        rig.write("notes", "READABLE");
        let before = rig.sh("git status --porcelain; git log --oneline; cat notes");
        rig.run(&["run", "go", "--plan"]);
        has(&rig.last().results[0], &["READABLE"]);
        has(&rig.last().results[1], &["made is read-only"]);
        assert_eq!(rig.sh("git status --porcelain; git log --oneline; cat notes"), before);
    }
}

#[test]
fn a_new_prompt_goes_on_with_a_plan_that_is_unfinished() {
    let rig = Rig::new(steps([exec("true"), exec("touch made")]));
    rig.start(&["run", "go", "--plan", "--session", "s", "--max-steps", "1"]).finish(3);
    rig.script(|request| if request.results.len() < 2 { write("made") } else { say(PLAN) });
    has(&rig.run(&["run", "go on", "--session", "s"]).err, &["only plans too"]);
    assert!(!rig.work.join("made").exists());
}

#[test]
fn a_plan_is_refused_without_the_kernels_sandbox() {
    let rig = Rig::new(steps([])).configured(json!({"sandbox": {"mode": "paths"}}));
    has(&rig.start(&["run", "go", "--plan"]).finish(2).err, &["needs the kernel's sandbox"]);
}

#[test]
fn an_approved_plan_becomes_the_board_and_holds_the_answer_up() {
    for (edit, titles) in [(None, &["Add a", "Test it"][..]), (Some("1. Only this"), &["Only this"])] {
        let rig = Rig::new(|_| say(PLAN));
        has(&rig.run(&["run", "go", "--plan", "--session", "s"]).out, &["2. Test it"]);
        rig.script(|request| if request.results.is_empty() { write("made") } else { say("DONE") });
        let arguments = [&["run", "--approve-plan"], edit.as_slice()].concat();
        has(&rig.start(&arguments).finish(3).err, &["still open"]);
        assert_eq!(rig.read("made"), "x");
        let board: Vec<Value> =
            rig.listing(&["board", "list"]).iter().map(|task| task["title"].clone()).collect();
        assert_eq!(board, titles);
        has(&rig.start(&["run", "--approve-plan"]).finish(2).err, &["no plan to approve"]);
    }
}

#[test]
fn the_tui_plans_at_a_key_and_asks_whether_to_go_on() {
    let rig = Rig::new(|request| if request.text().contains("I approve") { Answer::Mute } else { say(PLAN) });
    let terminal = Terminal::open(&rig);
    terminal.press("\x18");
    terminal.see("plans only");
    terminal.send("go");
    terminal.see("Carry out this plan?");
    terminal.send("y");
    terminal.see_no("plans only");
    rig.wait_for_requests(2);
    assert_eq!(rig.listing(&["board", "list"]).len(), 2);
}

#[test]
fn the_user_edits_a_plan_in_the_tui() {
    let rig = Rig::new(
        |request| if request.text().contains("I have edited") { Answer::Mute } else { say("1. First") },
    );
    let terminal = Terminal::open(&rig);
    terminal.send("/plan go");
    terminal.see("Carry out this plan?");
    terminal.send("n");
    terminal.see_no("Carry out this plan?");
    terminal.send("/plan edit");
    terminal.see("/plan approve");
    terminal.send(" of all");
    rig.wait_for_requests(2);
    assert_eq!(rig.listing(&["board", "list"])[0]["title"], "First of all");
}

#[test]
fn only_json_that_fits_the_schema_reaches_standard_output() {
    let fitting = "{\"count\": 12345678901234567890123, \"note\": \"é\u{202e}\"}";
    let rig = Rig::new(steps([
        say("three"),
        say("{\"count\": \"3\"}"),
        say(&format!("Here:\n```json\n{fitting}\n```")),
    ]));
    rig.write("s.json", "\u{feff}{\"properties\": {\"count\": {\"type\": \"number\"}}}");
    let printed = rig.run(&["run", "go", "--output-schema", "s.json"]);
    assert_eq!(printed.out.trim(), fitting.replace('\u{202e}', "\\u202e"));
    has(&rig.last().text(), &["It is not JSON", "/count"]);

    rig.script(|_| say("{\"count\": \"x\", \"count\": 1}"));
    assert_eq!(rig.run(&["run", "go", "--output-schema", "s.json"]).out, "{\"count\":1}\n");
    rig.script(|_| say("{\"count\": null}"));
    assert_eq!(rig.start(&["run", "go", "--output-schema", "s.json"]).finish(3).out, "");
}

#[test]
fn a_schema_that_cannot_be_used_costs_no_model_call() {
    let rig = Rig::new(steps([]));
    rig.write("other.json", "{}");
    let outside = format!("{{\"$ref\": \"file://{}/other.json\"}}", rig.work.display());
    for schema in ["{", "{\"type\": \"nothing\"}", &outside] {
        rig.write("s.json", schema);
        has(
            &rig.start(&["run", "go", "--output-schema", "s.json"]).finish(2).err,
            &["--output-schema cannot be used"],
        );
    }
    assert_eq!(rig.request_count(), 0);
}

#[test]
fn a_review_is_made_by_an_agent_that_knows_nothing_of_the_conversation() {
    let rig = Rig::new(steps([]));
    rig.run(&["run", "EARLIER-WORDS", "--session", "s"]);
    rig.run(&["run", "--skill", "review", "main", "--session", "s"]);
    let reviewer = rig.requests().into_iter().find(Request::is_sub_agent).unwrap();
    has(&reviewer.text(), &["What to review: main"]);
    assert!(!reviewer.text().contains("EARLIER-WORDS"));
    assert!(!rig.run(&["agents", "show", "review"]).out.contains("write_file"));
}
