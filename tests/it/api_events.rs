//! The HTTP API's streams of events.

use crate::support::*;

const EVENTS: &str = "GET /v1/sessions/s/events";

fn kinds(events: &[(i64, Value)]) -> Vec<&str> {
    events.iter().map(|(_, event)| event["type"].as_str().unwrap()).collect()
}

#[test]
fn a_stream_goes_on_from_any_event_with_no_gap_and_no_repeat() {
    let rig = Rig::new(team(steps([thoughtful(exec("echo 1")), delegate("help")]), steps([exec("echo 2")])));
    let api = rig.api();
    api.post("/v1/sessions", json!({"id": "s", "prompt": "go"}));
    let live = api.send(EVENTS, &[], "").turn();
    assert!(live.len() > 15 && live.is_sorted_by(|one, next| one.0 < next.0));
    for (index, (cursor, _)) in live.iter().enumerate() {
        let rest = api
            .send(&format!("{EVENTS}?follow=false&after=0"), &[("Last-Event-ID", &cursor.to_string())], "")
            .turn();
        assert_eq!(rest, live[index + 1..]);
        assert_eq!(api.send(&format!("{EVENTS}?before={cursor}"), &[], "").turn(), live[..index]);
    }
}

#[test]
fn each_turn_ends_with_its_own_answer_and_totals_in_any_process() {
    let write = |path| call("write_file", json!({"path": path, "content": "x"}));
    let rig = Rig::new(steps([write("a"), say("first"), write("b"), write("c"), say("second")]));
    rig.run(&["run", "go", "--session", "s"]);
    let api = rig.api();
    let mut stream = api.send(EVENTS, &[], "");
    let first = stream.turn();
    rig.run(&["run", "more", "--session", "s"]);
    let second = stream.turn();
    let totals = |turn: &[(i64, Value)]| {
        let end = &turn.last().unwrap().1;
        json!([end["text"], end["spent"]["steps"], end["work"]["files"].as_array().unwrap().len()])
    };
    assert_eq!((totals(&first), totals(&second)), (json!(["first", 2, 1]), json!(["second", 3, 2])));
    let mut history = api.send(EVENTS, &[], "");
    assert_eq!((history.turn(), history.turn()), (first, second));
    rig.run(&["sessions", "delete", "s"]);
    assert!(stream.next_event().is_none());
}

#[test]
fn a_pause_ends_a_turn_only_until_it_goes_on() {
    let rig = Rig::new(steps([call("clarify", json!({"question": "Which?"}))]));
    let api = rig.api();
    api.run_until("paused");
    let mut stream = api.send(EVENTS, &[], "");
    assert_eq!(stream.turn().last().unwrap().1["status"], "paused");
    api.post("/v1/sessions/s/messages", json!({"text": "That one"}));
    assert_eq!(stream.turn().last().unwrap().1["status"], "completed");
    let history = api.send(EVENTS, &[], "").turn();
    assert!(kinds(&history).contains(&"turn_ended") && history.last().unwrap().1["status"] == "completed");
}

#[test]
fn previews_come_without_a_cursor() {
    let rig = Rig::new(steps([Answer::Drip(600)]));
    let api = rig.api();
    api.run_until("running");
    let mut stream = api.send(EVENTS, &[], "");
    let (cursor, _) =
        std::iter::from_fn(|| stream.next_event()).find(|(_, event)| event["type"] == "text_delta").unwrap();
    assert_eq!(cursor, None);
}

#[test]
fn a_reader_that_does_not_read_holds_up_nobody_and_misses_nothing() {
    let long = "a line of text\n".repeat(60_000);
    let rig = Rig::new(steps([exec(HELD)]));
    let api = rig.api();
    api.run_until("running");
    let mut slow = api.send(EVENTS, &[], "");
    let mut quick = api.send(EVENTS, &[], "");
    // These are more than the sockets between the two can hold.
    for _ in 0..16 {
        api.post("/v1/sessions/s/messages", json!({"text": long}));
    }
    api.post("/v1/sessions/s/stop", json!({}));
    let events = quick.turn();
    assert_eq!(kinds(&events).iter().filter(|kind| **kind == "interjection").count(), 16);
    assert!(slow.turn() == events);
}

#[test]
fn streams_have_a_limit_and_leave_room_for_other_requests() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let rig = Rig::new(steps([]));
    let api = rig.api();
    api.run_until("completed");
    let open = || api.send(&format!("{EVENTS}?tail=0"), &[], "");
    let mut streams: Vec<Reply> = (0..2048).map(|_| open()).collect();
    assert!(streams.iter().all(|stream| stream.status == 200));
    assert_eq!(open().problem().0, 429);
    api.get("/v1/sessions");
    streams.pop();
    wait_for("a free place", || open().status == 200);
}
