//! Staying inside the window without losing the task.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

const REQUEST: &str = "Count, and leave b.txt alone";
const WINDOW: usize = 16_000;

fn is_hand_off(request: &Request) -> bool {
    request.tools.is_empty()
}

/// The number in the last result, which survives kills and compactions as the model's only memory.
fn next_number(request: &Request) -> usize {
    let number = |text: &str| {
        text.rsplit_once("step-")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
    };
    request.history().iter().rev().find_map(|turn| number(&turn.to_string())).map_or(0, |last| last + 1)
}

/// Runs `length` commands that each print about `bytes`, after remarks of `remark` bytes.
fn worker(length: usize, bytes: usize, remark: usize) -> impl Fn(&Request) -> Answer + Send + Sync {
    move |request| match next_number(request) {
        _ if is_hand_off(request) => say("SUMMARY of the counting."),
        n if n >= length => say("DONE"),
        n => {
            let remark: String = (0..remark / 10).map(|word| format!("note{n:03}{word:02} ")).collect();
            thoughtful(together([
                say(&remark),
                exec(&format!(
                    "echo {n} >> log; printf 'item-{n:04} %.0s' {{1..{}}}; echo step-{n}",
                    bytes / 10
                )),
            ]))
        }
    }
}

fn small(script: impl Fn(&Request) -> Answer + Send + Sync + 'static, wire: Wire) -> Rig {
    let rig = Rig::new(script).counting_tokens();
    rig.configure_on(wire, json!({"context_tokens": WINDOW}));
    rig
}

fn methods(out: &str) -> Vec<String> {
    events(out, "compacted").iter().map(|event| event["method"].as_str().unwrap().to_owned()).collect()
}

fn largest(rig: &Rig) -> usize {
    rig.requests().iter().map(|request| request.size / 4).max().unwrap()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|n| n.to_string()).collect()
}

#[test]
#[ignore = "slow"]
fn old_output_is_snipped_first_and_a_hand_off_follows_on_every_wire() {
    for wire in WIRES {
        let rig = small(worker(40, 4000, 400), wire);
        let methods = methods(&rig.run(&["run", REQUEST, "--json"]).out);
        assert!(methods[0] == "snip" && methods.contains(&"summary".to_owned()), "{wire:?} {methods:?}");
        assert!((WINDOW * 6 / 10..WINDOW * 8 / 10).contains(&largest(&rig)), "{wire:?} {}", largest(&rig));
        let last = rig.last();
        assert_eq!(
            (rig.words("log"), last.goal.as_str(), last.times_told("SUMMARY")),
            (numbers(40), REQUEST, 1)
        );
        assert!(
            last.results.iter().rev().take(2).all(|result| result.len() > 4000) && last.signed == last.step,
            "{wire:?}"
        );
        assert!(rig.requests().iter().all(|request| !request.is_stale));
    }
}

#[test]
fn it_is_the_providers_count_that_starts_a_compaction() {
    let rig = Rig::new(worker(12, 1000, 0)).configured(json!({"context_tokens": WINDOW}));
    assert!(methods(&rig.run(&["run", REQUEST, "--json"]).out).is_empty());
    rig.count_tokens(|size| size * 3 / 4);
    assert!(!methods(&rig.run(&["run", REQUEST, "--json"]).out).is_empty());
}

#[test]
fn a_snipped_result_can_be_read_again() {
    let work = worker(14, 4000, 0);
    let rig = small(
        move |request| match request.results.first().and_then(|result| result.split_once("handle=\"")) {
            _ if request.results.last().is_some_and(|result| result.contains("end of the output")) => {
                say("DONE")
            }
            Some((_, rest)) => call("read_output", json!({"handle": rest.split('"').next()})),
            None => work(request),
        },
        Wire::Chat,
    );
    let results = rig.results();
    assert!(results[0].len() < 400 && results.last().unwrap().starts_with(&rig.requests()[1].results[0]));
}

#[test]
fn the_summary_model_writes_the_hand_off_and_an_excerpt_serves_if_it_fails() {
    let work = worker(30, 100, 2000);
    let failures = AtomicUsize::new(0);
    let rig = Rig::new(move |request| match request.model.as_str() {
        "scribe" if failures.fetch_add(1, SeqCst) == 0 => refusal(400, "no"),
        "scribe" => say(&(0..6000).map(|n| format!("word{n} ")).collect::<String>()),
        _ => work(request),
    });
    let rig = rig.counting_tokens().configured(json!({"context_tokens": WINDOW, "summary_model": "scribe"}));
    let out = rig.run(&["run", REQUEST, "--json"]).out;
    assert_eq!(methods(&out)[..2], ["excerpt", "summary"]);
    has(events(&out, "warning")[0]["text"].as_str().unwrap(), &["scribe wrote no hand-off"]);
    let requests = rig.requests();
    assert!(
        requests.iter().any(|request| request.times_told("system_exec {") == 1),
        "the excerpt names the calls"
    );
    assert!(requests.iter().all(|request| is_hand_off(request) == (request.model == "scribe")));
    assert!(largest(&rig) < WINDOW && rig.words("log") == numbers(30), "a hand-off that is too long is cut");
}

#[test]
fn the_users_words_and_the_open_tasks_outlast_five_hand_offs() {
    let (work, turn) = (worker(90, 100, 2000), AtomicUsize::new(0));
    let task = |n| {
        call(
            "task",
            json!({"action": "create", "title": format!("Part {n}"), "description": format!("details {n}")}),
        )
    };
    let rig = small(
        move |request| match turn.fetch_add(1, SeqCst) {
            0 => together(
                (1..=5).map(task).chain([call("task", json!({"action": "done", "id": "t1"})), exec(HELD)]),
            ),
            1 => call("clarify", json!({"question": "Which colour?"})),
            _ => work(request),
        },
        Wire::Chat,
    );
    let running = rig.start(&["run", REQUEST, "--session", "s", "--json"]);
    wait_for("the command", || !rig.words("log").is_empty());
    let attached = rig.start(&["attach", "s", "--json", "--will-answer"]);
    wait_for("the audience", || attached.printed().out.contains("tool_started"));
    rig.run(&["send", "s", "and never touch c.txt"]);
    rig.write("release", "");
    wait_for("the question", || running.printed().out.contains("\"question\""));
    rig.run(&["send", "s", "mauve"]);

    assert!(methods(&running.finish(3).out).len() >= 5);
    let last = rig.last();
    assert_eq!(
        (last.goal.as_str(), last.said[0].as_str()),
        (REQUEST, "USER INTERJECTION: and never touch c.txt")
    );
    has(&last.said[1], &["Which colour?", "mauve"]);
    has(&last.said[2], &["t2 [pending] Part 2\n  description: details 2", "Part 5"]);
    assert!(!last.said[2].contains("Part 1"));
}

#[test]
fn a_sub_agent_is_compacted_too_and_a_finished_request_is_not_kept() {
    let work = worker(30, 100, 2000);
    let rig = small(
        move |request| match request.goal.as_str() {
            "first" if request.step == 0 => delegate("dig"),
            "first" if request.step == 1 => say("one"),
            _ => work(request),
        },
        Wire::Chat,
    );
    let out = rig.run(&["run", "first", "--session", "s", "--json"]).out;
    assert_eq!(events(&out, "compacted")[0]["agent"], "general_purpose-1");
    assert!(
        rig.requests().iter().filter(|request| request.is_sub_agent()).all(|request| request.goal == "dig")
    );
    rig.run(&["run", "second", "--session", "s"]);
    assert_eq!(rig.last().goal, "second");
}

#[test]
fn a_kill_in_the_middle_of_a_compaction_loses_nothing() {
    let work = worker(30, 100, 2000);
    let rig = small(
        move |request| if is_hand_off(request) { Answer::Mute } else { work(request) },
        Wire::Anthropic,
    );
    let running = rig.start(&["run", REQUEST, "--session", "s"]);
    wait_for("the hand-off", || rig.requests().iter().any(is_hand_off));
    running.kill();
    rig.script(worker(30, 100, 2000));
    rig.run(&["resume", "s"]);
    assert_eq!(rig.words("log"), numbers(30));
    has(&rig.run(&["sessions", "export", "s"]).out, &["note00000", "compacted"]);
}

#[test]
fn an_overflow_teaches_the_window_whether_or_not_it_names_it() {
    for words in
        ["This model's maximum context length is 16000 tokens.", "Your input exceeds the context window."]
    {
        let work = worker(40, 4000, 0);
        let rig = Rig::new(move |request| match (request.size / 4 > WINDOW, next_number(request)) {
            (true, _) => refusal(400, words),
            (_, 25) if !request.results.last().unwrap().contains("interrupted") => {
                exec(&format!("echo step-24; {HELD}"))
            }
            _ => work(request),
        });
        let rig = rig.counting_tokens().configured(json!({"context_tokens": 1_000_000}));
        let running = rig.start(&["run", REQUEST, "--session", "s"]);
        wait_for("the held command", || rig.words("log").contains(&"once".to_owned()));
        running.kill();
        rig.run(&["resume", "s"]);
        assert_eq!(rig.words("log").len(), 41);
        assert_eq!(rig.requests().iter().filter(|request| request.size / 4 > WINDOW).count(), 1, "{words}");
    }
}

#[test]
fn a_server_that_always_overflows_pauses_the_session_and_a_resume_starts_afresh() {
    let work = worker(6, 4000, 0);
    let rig = small(
        move |request| {
            if next_number(request) < 5 && !is_hand_off(request) { work(request) } else { http(413, "") }
        },
        Wire::Chat,
    );
    has(&rig.start(&["run", REQUEST, "--session", "s"]).finish(3).err, &["context window", "larger window"]);
    assert!(rig.request_count() <= 15);
    rig.script(|_| say("DONE"));
    rig.run(&["resume", "s"]);
}

#[test]
fn a_huge_message_is_cut_only_if_it_does_not_fit_and_can_be_paged_through() {
    let text = |lines: usize| (0..lines).map(|n| format!("line {n} of the text\n")).collect::<String>();
    let rig = small(steps([]), Wire::Anthropic);
    rig.write("fits.txt", text(1700));
    rig.run(&["run", "FIRST", "--attach", "fits.txt"]);
    assert!(rig.last().goal.contains(&text(1700)));
    assert!(rig.last().size / 4 + rig.last().body["max_tokens"].as_u64().unwrap() as usize <= WINDOW);

    rig.write("huge.txt", text(100_000));
    rig.script(|request| match request.goal.split_once("handle=\"") {
        Some((_, rest)) if request.step == 0 => {
            call("read_output", json!({"handle": rest.split('"').next(), "offset": 1_000_000}))
        }
        _ => say("DONE"),
    });
    rig.run(&["run", "FIRST", "--attach", "huge.txt"]);
    has(&rig.last().goal, &["FIRST", "line 99999"]);
    has(&rig.last().results[0], &["line 44000"]);
    assert!(largest(&rig) < WINDOW);
}

#[test]
fn a_step_that_is_larger_than_the_window_is_cut_down() {
    let many = together((0..12).map(|n| exec(&format!("seq {n}0000 {n}9999"))));
    let content: String = (0..20_000).map(|n| format!("{n}\n")).collect();
    let write = call("write_file", json!({"path": "big.txt", "content": content}));
    let (turn, answers) = (AtomicUsize::new(0), [many, write, say("DONE")]);
    let script = move |request: &Request| {
        if is_hand_off(request) {
            say("I wrote big.txt.")
        } else {
            answers[turn.fetch_add(1, SeqCst)].clone()
        }
    };
    let rig = small(script, Wire::Gemini);
    rig.run(&["run", REQUEST]);
    assert!(
        rig.requests()[1].results.len() == 12
            && rig.last().times_told("I wrote big.txt") == 1
            && largest(&rig) < WINDOW
    );
}

#[test]
fn a_request_that_leaves_no_room_to_work_pauses() {
    let rig = small(worker(40, 4000, 0), Wire::Chat);
    let request: String = (0..1750).map(|n| format!("rule {n} of the work\n")).collect();
    has(&rig.start(&["run", &request, "--session", "s"]).finish(3).err, &["frees too little"]);
    assert!(rig.request_count() < 10 && rig.last().goal == request && largest(&rig) < WINDOW);
    rig.configure(json!({"context_tokens": 100_000}));
    rig.run(&["resume", "s"]);
    assert_eq!(rig.words("log"), numbers(40));
}

#[test]
fn a_request_of_half_the_window_stays_whole_while_the_work_goes_on() {
    let rig = small(worker(30, 2000, 0), Wire::Chat);
    let request: String = (0..1400).map(|n| format!("rule {n} of the work\n")).collect();
    rig.run(&["run", &request]);
    assert!(rig.last().goal == request && largest(&rig) < WINDOW && rig.words("log") == numbers(30));
}

#[test]
fn an_answer_in_parts_stays_whole_across_a_compaction() {
    let part = |name: &str| (0..2500).map(|n| format!("{name}{n} ")).collect::<String>();
    let (turn, answers) =
        (AtomicUsize::new(0), [cut_off(&part("first")), cut_off(&part("second")), say("END")]);
    let script = move |request: &Request| {
        if is_hand_off(request) { say("SUMMARY") } else { answers[turn.fetch_add(1, SeqCst)].clone() }
    };
    let rig = small(script, Wire::Chat);
    rig.write("notes.txt", part("note"));
    let out = rig.run(&["run", "write", "--attach", "notes.txt", "--json"]).out;
    assert!(
        !methods(&out).is_empty()
            && events(&out, "finished")[0]["text"] == part("first") + &part("second") + "END"
    );
    assert!(rig.last().body.to_string().contains("second2499"), "the model sees where it stopped");
}

#[test]
fn an_unfinished_request_and_a_short_message_outlast_larger_things() {
    let (many, turn) = (together((0..5).map(|n| exec(&format!("seq {n}0000 {n}9999")))), AtomicUsize::new(0));
    let script = move |request: &Request| match is_hand_off(request) {
        true => cut_off("The agent has"),
        false if turn.fetch_add(1, SeqCst) == 0 => exec("true"),
        false if turn.load(SeqCst) == 2 => many.clone(),
        false => say("DONE"),
    };
    let rig = small(script, Wire::Chat);
    rig.start(&["run", REQUEST, "--session", "s", "--max-steps", "1"]).finish(3);
    let short = format!("{0} LEAVE-C-ALONE {0}", "word ".repeat(300));
    rig.shell(r#"seq 40000 | "$0" send s -"#).finish(0);
    rig.run(&["send", "s", &short]);
    let out = rig.run(&["run", "continue", "--session", "s", "--json"]).out;
    assert!(methods(&out).iter().all(|method| method != "summary"), "a hand-off that is cut off is not used");
    assert_eq!((rig.last().goal.as_str(), rig.last().times_told(&short)), (REQUEST, 1));
}

#[test]
#[ignore = "slow"]
fn any_mix_of_steps_in_any_window_fits_it_and_keeps_the_request() {
    for seed in 0..12 {
        let window = [4096, 8192, 16_000][seed % 3];
        let random = std::sync::Mutex::new((fastrand::Rng::with_seed(seed as u64), 0));
        let rig = Rig::new(move |request| {
            let (random, step) = &mut *random.lock().unwrap();
            let words = |random: &mut fastrand::Rng| {
                (0..1 << random.u8(0..11)).map(|_| format!("w{} ", random.u32(..))).collect::<String>()
            };
            *step += usize::from(!is_hand_off(request));
            match random.u8(0..4) {
                _ if is_hand_off(request) => say(&words(random)),
                _ if *step > 15 => say("DONE"),
                0 => thoughtful(call(
                    "write_file",
                    json!({"path": format!("{step}"), "content": words(random)}),
                )),
                calls => {
                    let prints: Vec<Answer> = (0..calls)
                        .map(|_| exec(&format!("seq {step} {}", step.pow(random.u32(1..5)))))
                        .collect();
                    together([say(&words(random))].into_iter().chain(prints))
                }
            }
        });
        let rig = rig.counting_tokens();
        rig.configure_on(WIRES[seed % 4], json!({"context_tokens": window}));
        assert_eq!(rig.run(&["run", REQUEST]).out, "DONE\n");
        assert!(largest(&rig) <= window, "seed {seed}: {}", largest(&rig));
        assert!(
            rig.requests().iter().all(|request| is_hand_off(request) || request.goal == REQUEST),
            "seed {seed}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn two_thousand_steps_in_a_small_window_with_kills_keep_the_request_and_an_early_interjection() {
    let rig = small(worker(2000, 100, 100), Wire::Chat);
    let (mut random, mut running) =
        (fastrand::Rng::with_seed(5), rig.start(&["run", REQUEST, "--session", "s"]));
    rig.wait_for_requests(5);
    rig.run(&["send", "s", "and never touch c.txt"]);
    let mut kills = 0;
    loop {
        let due = rig.request_count() + random.usize(50..250);
        wait_for("some steps", || rig.request_count() >= due || running.exit_code().is_some());
        if running.exit_code().is_some() {
            break;
        }
        kills += usize::from(running.kill());
        running = rig.start(&["resume", "s"]);
    }
    assert_eq!(running.finish(0).out, "DONE\n");
    let (last, ran) = (rig.last(), rig.words("log"));
    assert_eq!(
        (last.goal.as_str(), last.times_told("and never touch c.txt"), next_number(&last)),
        (REQUEST, 1, 2000)
    );
    let ran: Vec<usize> = ran.iter().map(|n| n.parse().unwrap()).collect();
    assert!(
        kills >= 5 && ran.len() + kills >= 2000 && ran.windows(2).all(|pair| pair[0] < pair[1]),
        "{kills} kills"
    );
    assert!(largest(&rig) < WINDOW);
}
