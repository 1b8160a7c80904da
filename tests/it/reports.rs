//! What is handed on: a report as one page, and the charts and files of a digest.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

#[test]
fn a_report_is_one_page_with_its_charts_and_checked_sources() {
    let rig = Rig::new(steps([])).configured(json!({"web": {"allow_hosts": ["127.0.0.1"]}}));
    let url = rig.page("/rain", "text/plain", "Rain fell by half.");
    let report = format!(
        "---\ntitle: x\n---\n# Rain\n\n![Chart](rain.png) ![Secret](../.env)\n\n| Year | mm |\n|-|-:|\n| 2026 | <script>a()</script> |\n\n\
         \"Rain fell by half\" and \"rain rose a lot\" [here]({url}), but see https://unread.test/ and deal.pdf, p. 1."
    );
    rig.write("outputs/rain.png", png(4, 4));
    rig.write(".env", "TOKEN=zq81JkPx02mLw7Ttv4Ra");
    rig.write("deal.pdf", pdf(&["Terms"]));
    rig.script(steps([
        fetch(&url),
        call("write_file", json!({"path": "outputs/rain.md", "content": report})),
        call("save_report", json!({"path": "outputs/rain.md"})),
    ]));
    has(
        &rig.results()[2],
        &["Wrote outputs/rain.html", "1 chart and 3 sources", "unread: https://unread.test/"],
    );
    let chart = format!("<img src=\"data:image/png;base64,{}", BASE64_STANDARD.encode(png(4, 4)));
    for page in [rig.read("outputs/rain.html"), rig.run(&["sessions", "export", "s", "--format", "html"]).out]
    {
        has(
            &page,
            &[
                "<title>Rain</title>",
                &chart,
                "<table>",
                "&lt;script&gt;",
                "✓ read on 20",
                "✗ not read",
                "not found there: “rain rose a lot”",
                "deal.pdf, page 1",
            ],
        );
        assert_eq!((page.matches("<img").count(), page.matches("<script").count()), (1, 0));
    }
}

#[test]
fn a_page_that_is_older_than_its_markdown_or_lacks_a_chart_is_named() {
    let write =
        |text: &str| call("write_file", json!({"path": "outputs/a.md", "overwrite": true, "content": text}));
    let rig = Rig::new(steps([
        write("![Rain](gone.png)"),
        call("save_report", json!({"path": "outputs/a.md"})),
        write("Dry"),
    ]));
    let run = rig.run(&["run", "go"]);
    has(&rig.last().results[1], &["A picture is missing: gone.png", "call save_report again"]);
    assert_eq!(rig.last().times_told("Call save_report again"), 1);
    has(&(run.out + &run.err), &["outputs/a.html was made before the last change to outputs/a.md"]);
}

#[test]
fn a_page_of_the_users_own_is_not_replaced() {
    let rig = Rig::new(steps([call("save_report", json!({"path": "index.md"}))]));
    rig.write("index.md", "# New");
    rig.write("index.html", "mine");
    has(&rig.results()[0], &["is no report of yours"]);
    assert_eq!(rig.read("index.html"), "mine");
}

const DIGEST: &str = "**Rain fell.** ![Chart](outputs/rain.svg) See [the table](outputs/rain.csv), [mine](private.csv) and [Source](https://a.test/).";

fn with_results(answer: Answer) -> Rig {
    let rig = Rig::new(steps([answer]));
    rig.write("outputs/rain.svg", "<svg/>");
    rig.write("outputs/rain.csv", "mm\n12\n");
    rig.write("private.csv", "salary");
    rig
}

#[test]
fn a_digest_arrives_with_its_files_in_the_markup_of_each_service() {
    let (rig, hook) = (with_results(say(DIGEST)), Hook::start(&[]));
    let [json, slack, discord] =
        ["/json", "/services/T1/B1/x", "/api/webhooks/1/x"].map(|path| hook.at(path));
    let copy = "for file in $HAKASE_FILES; do cat $file; done > got";
    rig.add_job(
        "@daily",
        &["--webhook", &json, "--webhook", &slack, "--webhook", &discord, "--command", copy],
    );
    rig.run(&["cron", "run", "job"]);
    let body = |start: &str| hook.posts().into_iter().find(|post| post.path.starts_with(start)).unwrap().body;
    let files = serde_json::from_str::<Value>(&body("/json")).unwrap()["files"].take();
    assert_eq!(
        files[1],
        json!({"name": "rain.csv", "path": "outputs/rain.csv", "media_type": "text/csv", "base64": BASE64_STANDARD.encode("mm\n12\n")})
    );
    assert_eq!(files.as_array().unwrap().len(), 2, "a file of the user's own is not sent");
    has(
        &body("/services"),
        &[
            "\\n*Rain fell.* ",
            "<https://a.test/|Source>",
            "takes no files): outputs/rain.svg, outputs/rain.csv",
        ],
    );
    has(&body("/api"), &["name=\"payload_json\"", "name=\"files[1]\"; filename=\"rain.csv\"", "mm\n12"]);
    assert_eq!(rig.read("got"), "<svg/>mm\n12\n");
    let saved = std::fs::read_to_string(rig.runs()[0]["output"].as_str().unwrap()).unwrap();
    has(&saved, &["![Chart](../../outputs/rain.svg)"]);
}

#[test]
fn a_later_attempt_sends_the_files_as_they_were() {
    let (rig, hook) = (with_results(say(DIGEST)), Hook::start(&[500]));
    rig.add_job("@daily", &["--webhook", &hook.at("/")]);
    rig.run(&["cron", "run", "job"]);
    rig.sh("rm outputs/rain.*");
    let _daemon = rig.daemon();
    wait_for("the second attempt", || hook.posts().len() == 2);
    assert_eq!(hook.posts()[0].body, hook.posts()[1].body);
}

#[test]
fn an_agent_sends_files_but_no_secret() {
    let hook = Hook::start(&[]);
    let notify = |file: &str| call("notify_user", json!({"text": "Here", "files": [file]}));
    let rig = with_results(say(""))
        .configured(json!({"notify_targets": [{"webhook": hook.at("/topic"), "format": "ntfy"}]}));
    rig.write("notes.txt", format!("key {KEY}"));
    rig.script(steps([notify("notes.txt"), notify("gone.png"), notify("private.csv")]));
    let results = rig.results();
    has(&results[0], &["Nothing was sent", "secret"]);
    has(&results[1], &["Nothing was sent", "gone.png"]);
    let posts = hook.posts();
    assert_eq!(posts.iter().map(|post| post.body.as_str()).collect::<Vec<_>>(), ["Here", "salary"]);
    assert_eq!(posts[1].headers["filename"], "private.csv");
}

#[test]
fn the_tui_draws_a_chart_only_where_the_terminal_can() {
    for (variable, sequence) in [
        ("TERM=xterm-kitty", "\x1b_Ga=p,i=1,y=0,h=100,c=64,r=16"),
        ("TERM_PROGRAM=iTerm.app", "\x1b]1337;File=inline=1"),
        ("TERM=xterm", ""),
    ] {
        let rig = Rig::new(steps([say("![Rain](outputs/rain.png) THE-END")]));
        rig.write("outputs/rain.png", png(200, 100));
        let terminal = Terminal::start(&rig, &format!("env {variable} $0 --session s"));
        terminal.see("sandbox ");
        terminal.send("go");
        terminal.see("THE-END");
        wait_for("the chart", || terminal.output().contains(sequence));
        let output = terminal.output();
        assert_eq!(output.contains("\x1b_G") || output.contains("\x1b]1337"), !sequence.is_empty());
        assert!(!output.contains('\u{f0000}'));
    }
}
