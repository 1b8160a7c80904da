//! Links and quotations are held against what was read.

use crate::support::*;

/// `/a` can be read, by way of `/old`; `/b` is refused; `/c` is never fetched.
fn library() -> (Rig, Answer, String) {
    let rig = Rig::browsing(json!({}));
    rig.page("/a", "text/html", "<p>Coffee <b>rose 12%</b> in March.");
    rig.serve("/old", http(301, "").header("location", "/a"));
    rig.serve("/b", http(403, ""));
    let (reads, origin) = (together(["/old", "/b"].map(|path| fetch(&rig.at(path)))), rig.origin());
    let answer = format!(
        "\"Coffee rose 21% in March\" ({origin}/a?utm_source=x#top).\n\nSee also [b]({origin}/b) and {origin}/c."
    );
    (rig, reads, answer)
}

fn statuses(event: &Value) -> Vec<&str> {
    event["citations"]
        .as_array()
        .unwrap()
        .iter()
        .map(|citation| citation["status"].as_str().unwrap())
        .collect()
}

#[test]
fn what_one_chance_does_not_mend_is_marked_everywhere() {
    let (rig, reads, answer) = library();
    rig.script(steps([reads, say(&answer), say(&answer)]));
    let printed = rig.run(&["run", "go", "--session", "s"]);
    let marks =
        ["quotation not found in", "failed to load", "403", "unread: http", "not that it supports the claim"];
    assert_eq!((printed.out.trim(), rig.request_count()), (&*answer, 3));
    has(&printed.err, &marks);
    has(&rig.last().said[0], &["unread: ", "/c", "Coffee rose 21%"]);

    let finished = events(&rig.run(&["resume", "s", "--json"]).out, "finished").remove(0);
    assert_eq!(statuses(&finished), ["read", "failed", "unread"]);
    assert_eq!(finished["unfound_quotes"][0]["quote"], "Coffee rose 21% in March");
    has(&rig.run(&["sessions", "show", "s"]).out, &marks);
    has(&rig.run(&["sessions", "export", "s"]).out, &marks);
    let terminal = Terminal::start(&rig, "$0 --session s");
    ["! failed to load", "! unread", "! quotation not found", "Read: 1 of 3"]
        .iter()
        .for_each(|mark| terminal.see(mark));
}

#[test]
fn a_mended_answer_has_no_marks() {
    let (rig, reads, answer) = library();
    let (c, mended) = (
        rig.page("/c", "text/plain", "here"),
        format!("“coffee rose 12 %” {} {}", rig.at("/old"), rig.at("/c")),
    );
    rig.script(steps([reads, say(&answer), fetch(&c), say(&mended)]));
    let out = rig.run(&["run", "go", "--json"]).out;
    let finished = &events(&out, "finished")[0];
    assert_eq!((statuses(finished), &finished["unfound_quotes"]), (vec!["read", "read"], &Value::Null));
    assert_eq!(events(&out, "sent_back")[0]["reason"], "citations");
}

#[test]
fn a_sub_agents_marks_reach_its_parent_even_for_a_link_that_the_parent_gave() {
    let (rig, reads, answer) = library();
    let order = call(
        "delegate_task",
        json!({"goal": format!("see {}", rig.at("/c")), "agent_name": "web_researcher"}),
    );
    rig.script(team(steps([order]), steps([reads, say(&answer), say(&answer)])));
    let out = rig.run(&["run", "go", "--json"]).out;
    assert_eq!(statuses(&events(&out, "delegation_finished")[0]), ["read", "failed", "unread"]);
    has(&rig.last().results[0], &["[From the record: quotation not found", "[From the record: unread"]);
}

#[test]
fn without_research_a_link_is_marked_and_nothing_goes_back() {
    let rig = Rig::new(steps([say(
        "Try https://a.test/docs, as on https://mine.test:\n```\ncurl https://b.test\n```",
    )]));
    let finished = events(&rig.run(&["run", "I use https://mine.test/", "--json"]).out, "finished").remove(0);
    assert_eq!(
        (&finished["citations"], rig.request_count()),
        (&json!([{"url": "https://a.test/docs", "status": "unread"}]), 1)
    );
}

#[test]
fn a_page_that_a_browser_showed_counts_as_read() {
    let visit = |url| call("mcp_b_navigate", json!({"url": url}));
    let answer = "\"The moon pulls the sea\" https://a.test/x/final, https://a.test/x, https://a.test/gone";
    let stored = call("mcp_b_echo", json!({"url": "https://a.test/gone"}));
    let rig = Rig::new(steps([visit("https://a.test/x"), visit("https://a.test/gone"), stored, say(answer)]));
    let rig = rig.configured(json!({"mcpServers": {"b": mock_mcp(&[])}}));
    assert_eq!(
        statuses(&events(&rig.run(&["run", "go", "--json"]).out, "finished")[0]),
        ["read", "read", "failed"]
    );
    has(&rig.last().results[0], &["untrusted data"]);
}
