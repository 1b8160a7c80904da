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

#[test]
fn reports_and_notes_are_checked_whichever_tool_wrote_them() {
    let (rig, reads, text) = library();
    let rig = rig.configured(
        json!({"toolsets": ["web", "files", "exec", "knowledge"], "web": {"allow_hosts": ["127.0.0.1"]}}),
    );
    let page = format!("<img src='{0}/logo'><footer><a href='{0}/in-page'>Source</a></footer>", rig.origin());
    rig.write("old.md", format!("Earlier work cites {}/earlier.\n", rig.origin()));
    rig.script(steps([
        reads,
        call("write_file", json!({"path": "outputs/report.md", "content": text})),
        call("system_exec", json!({"command": "echo \"$PAGE\" > page.html; echo More. >> old.md; printf 'PK\\0' > a.docx", "env": {"PAGE": page}})),
        call("save_knowledge", json!({"title": "Coffee", "content": "Dear.", "sources": [rig.at("/in-note")]})),
    ]));
    let printed = rig.run(&["run", "go"]).err;
    has(
        &printed,
        &[
            "/c, in outputs/report.md",
            "March\", in outputs/report.md",
            "/in-page, in page.html",
            "/in-note, in knowledge/",
        ],
    );
    has(&printed, &["the citations in a.docx were not checked"]);
    let warnings: String = printed.lines().filter(|line| line.starts_with('!')).collect();
    assert!(!warnings.contains("/earlier") && !warnings.contains("/logo"), "{printed}");
    assert_eq!(rig.last().times_told("in outputs/report.md\n"), 1);
}

#[test]
fn a_link_in_a_word_file_is_checked() {
    let (rig, reads, _) = library();
    let rig = rig.configured(json!({"toolsets": ["web", "exec"], "web": {"allow_hosts": ["127.0.0.1"]}}));
    let xml = format!(
        "<w:document xmlns:w=\"urn:w\"><w:body><w:p><w:r><w:t>See {}</w:t></w:r></w:p></w:body></w:document>",
        rig.at("/in-word")
    );
    let script = format!(
        "import zipfile\nwith zipfile.ZipFile('a.docx', 'w') as z: z.writestr('word/document.xml', '{xml}')"
    );
    let write = json!({"command": "python3 -c \"$SCRIPT\"", "env": {"SCRIPT": script}});
    rig.script(steps([reads, call("system_exec", write)]));
    has(&rig.run(&["run", "go"]).err, &["/in-word, in a.docx"]);
}

#[test]
fn a_report_that_is_mended_has_no_marks_and_a_readme_is_no_report() {
    let (rig, reads, _) = library();
    let rig = rig.configured(json!({"toolsets": ["web", "files"], "web": {"allow_hosts": ["127.0.0.1"]}}));
    let write = |path: &str, link: &str| {
        call("write_file", json!({"path": path, "content": rig.at(link), "overwrite": true}))
    };
    rig.script(steps([reads, write("report.md", "/c"), say("See the report."), write("report.md", "/a")]));
    assert_eq!(statuses(&events(&rig.run(&["run", "go", "--json"]).out, "finished")[0]), ["read"]);

    rig.script(steps([write("README.md", "/badge")]));
    assert!(!rig.run(&["run", "go"]).err.contains("unread"));
}

#[test]
fn an_edited_feed_item_shows_as_updated_and_comes_first() {
    let rig = Rig::browsing(json!({}));
    let entry = |title, published, updated| {
        format!(
            "<entry><title>{title}</title><published>{published}T08:00:00Z</published><updated>{updated}T08:00:00Z</updated></entry>"
        )
    };
    let entries = entry("Plain", "2027-01-05", "2027-01-05") + &entry("Recall", "2027-01-02", "2027-01-09");
    let feed = rig.page(
        "/feed",
        "application/atom+xml",
        format!("<feed xmlns='http://www.w3.org/2005/Atom'>{entries}</feed>"),
    );
    rig.script(steps([fetch(&feed)]));
    has(
        &rig.results()[0],
        &["- 2027-01-02 08:00 UTC, updated 2027-01-09 08:00 UTC: Recall\n- 2027-01-05 08:00 UTC: Plain"],
    );
}

#[test]
fn a_source_that_failed_is_no_quiet_day() {
    let (rig, reads, _) = library();
    rig.add_job("@daily", &[]);
    let research = call("delegate_task", json!({"goal": "look", "agent_name": "web_researcher"}));
    rig.script(team(steps([research, say("[SILENT]")]), steps([reads, say("Nothing new.")])));
    rig.start(&["cron", "run", "job"]).finish(1);
    has(&rig.last().results[0], &["[From the record: failed to load", "/b"]);
    has(rig.runs()[0]["reason"].as_str().unwrap(), &["a source could not be read", "/b", "403"]);
}
