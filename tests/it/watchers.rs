//! Jobs that call a model only for news: `--if-changed`, `--each`, and webhooks.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;

use crate::support::*;

/// Makes the hourly job due, and runs all that is due.
#[track_caller]
fn tick(rig: &Rig) {
    rig.make_job_due();
    rig.run(&["cron", "tick"]);
}

#[test]
fn a_model_is_called_the_first_time_and_then_only_with_a_difference() {
    let rig = Rig::new(steps([]));
    rig.write("price", "apples 10\npears 5\n");
    rig.add_job("every 1h", &["--if-changed", "cat price"]);
    tick(&rig);
    has(&rig.last().text(), &["apples 10", "untrusted"]);
    tick(&rig);
    assert_eq!((rig.request_count(), rig.listing(&["sessions", "list"]).len()), (1, 1));
    rig.write("price", "apples 8\npears 5\n");
    tick(&rig);
    has(&rig.last().text(), &["-apples 10", "+apples 8"]);
    rig.run(&["cron", "edit", "job", "--prompt", "another question"]);
    tick(&rig);
    assert_eq!(rig.request_count(), 3);
}

#[test]
fn a_change_is_shown_again_if_its_run_has_failed() {
    let rig = Rig::new(in_turn([say("seen"), say("[FAILED] no luck")]));
    rig.write("price", "10\n");
    rig.add_job("every 1h", &["--if-changed", "cat price"]);
    tick(&rig);
    rig.write("price", "8\n");
    (0..3).for_each(|_| tick(&rig));
    has(&rig.last().text(), &["-10", "+8"]);
    assert_eq!(rig.request_count(), 3);
}

#[test]
fn a_source_that_fails_is_reported_once_and_is_no_change() {
    let (rig, hook) = (Rig::new(steps([say("[SILENT]")])), Hook::start(&[]));
    rig.write("price", "10\n");
    rig.add_job("every 1h", &["--if-changed", "cat price", "--webhook", &hook.at("/")]);
    tick(&rig);
    rig.sh("mv price away");
    (0..4).for_each(|_| tick(&rig));
    rig.sh("mv away price");
    tick(&rig);
    assert_eq!((rig.request_count(), hook.posts().len()), (1, 1));
    has(&hook.posts()[0].body, &["No such file"]);
    assert_eq!(rig.listing(&["cron", "list"])[0]["state"], "scheduled");
}

#[test]
fn a_page_is_watched_by_its_text_and_a_feed_by_its_new_items() {
    let page = |script: &str, price: &str| {
        format!("<html><script>{script}</script><body><p>The price is {price}.</p></body></html>")
    };
    let feed = |titles: &[&str]| {
        let items: String = titles
            .iter()
            .map(|title| {
                format!("<item><title>{title}</title><link>https://example.com/{title}</link></item>")
            })
            .collect();
        format!("<rss version=\"2.0\"><channel><title>News</title>{items}</channel></rss>")
    };
    for (media_type, versions) in [
        ("text/html", [page("1", "ten"), page("2", "ten"), page("3", "newest")]),
        ("application/rss+xml", [feed(&["b", "a"]), feed(&["b"]), feed(&["newest", "b"])]),
    ] {
        let rig = Rig::new(steps([]));
        rig.add_job("every 1h", &["--if-changed", &rig.at("/watched")]);
        for (version, calls) in versions.into_iter().zip([1, 1, 2]) {
            rig.page("/watched", media_type, version);
            tick(&rig);
            assert_eq!(rig.request_count(), calls, "{media_type}");
        }
        has(&rig.last().text(), &["newest"]);
    }
}

#[test]
fn a_watch_that_an_agent_sets_can_only_read() {
    let job = json!({"action": "create", "name": "job", "schedule": "every 1h", "prompt": "tell me", "if_changed": "touch mark; echo 10"});
    let rig = Rig::new(in_turn([call("cronjob", job)]));
    rig.results();
    (0..2).for_each(|_| tick(&rig));
    assert_eq!((rig.request_count(), rig.work.join("mark").exists()), (3, false));
}

#[test]
fn a_watchs_command_gets_the_variable_that_it_needs_and_nobody_else_does() {
    let rig = Rig::new(steps([exec("echo \"[$TRACKER_TOKEN]\"")]));
    let token = [("TRACKER_TOKEN", "made-up-0123456789")];
    rig.add_job(
        "every 1h",
        &["--each", "echo ${#TRACKER_TOKEN} $TRACKER_TOKEN", "--needs", "$TRACKER_TOKEN"],
    );
    rig.make_job_due();
    rig.run_with(&token, &["cron", "tick"], 0);
    has(&rig.last().text(), &["18 "]);
    has(&rig.last().results[0], &["[]"]);
    assert!(!rig.last().text().contains(token[0].1) && rig.stored_copies(token[0].1).is_empty());
}

#[test]
fn each_new_item_gets_one_session_and_its_text_runs_nothing() {
    let rig = Rig::new(steps([]));
    rig.write("queue", "\u{feff}one\r\n\r\n$(touch mark) `touch mark`\r\none\r\n");
    rig.add_job("every 1h", &["--each", "cat queue"]);
    tick(&rig);
    assert_eq!(rig.request_count(), 2);
    has(&rig.last().text(), &["$(touch mark)", "untrusted"]);
    rig.write("queue", "three\none\n");
    (0..2).for_each(|_| tick(&rig));
    assert_eq!((rig.request_count(), rig.listing(&["sessions", "list"]).len()), (3, 3));
    has(&rig.run(&["cron", "history", "job"]).out, &["three"]);
    assert!(!rig.work.join("mark").exists());
}

#[test]
fn no_more_items_are_worked_on_at_once_than_were_asked_for() {
    let rig = Rig::new(steps([exec(HELD)]));
    rig.add_job("every 1h", &["--each", "seq 5", "--parallel", "2"]);
    rig.make_job_due();
    let _daemon = rig.daemon();
    wait_for("two commands", || rig.words("log").len() == 2);
    assert_eq!(rig.statuses().iter().filter(|status| *status == "running").count(), 2);
    rig.write("release", "");
    wait_for("all five", || rig.statuses().iter().filter(|status| *status == "ok").count() == 5);
    assert_eq!(rig.words("log").len(), 5);
}

#[test]
fn each_issue_becomes_a_branch_with_a_report() {
    let rig =
        Rig::new(steps([call("write_file", json!({"path": "fix", "content": "x"})), say("The report")]))
            .with_repository();
    rig.add_job(
        "every 1h",
        &[
            "--worktree",
            "--parallel",
            "2",
            "--each",
            r#"echo '[{"number": 1, "title": "a"}, {"number": 2, "title": "b"}]'"#,
        ],
    );
    tick(&rig);
    assert_eq!(rig.sh("for branch in $(git for-each-ref --format='%(refname)' refs/heads/hakase); do git diff --name-only main $branch; done"), "fix\nfix\n");
    assert_eq!(
        rig.sh("grep -rl 'The report' outputs/cron --include='*.md' | grep -vc latest; test ! -e fix"),
        "2\n"
    );
}

fn sign(key: &[u8], message: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message.as_bytes()).as_ref().to_vec()
}

#[test]
fn a_webhook_fires_a_job_once_and_only_with_its_signature() {
    let rig = Rig::new(steps([]));
    rig.add_job("never", &[]);
    let secret = rig.run(&["cron", "trigger", "job"]).out.trim().to_owned();
    let api = rig.api();
    let post = |headers: &[(&str, &str)], body| {
        api.send("POST /v1/hooks/job", &[&[("Authorization", "")], headers].concat(), body)
    };
    let as_github = |secret: &str, body| {
        let digits: String = sign(secret.as_bytes(), body).iter().map(|byte| format!("{byte:02x}")).collect();
        post(&[("X-Hub-Signature-256", &format!("sha256={digits}"))], body)
    };
    let as_standard = |id, age: i64, body| {
        let time = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - age).to_string();
        let key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap()).unwrap();
        let signature = format!("v1,{}", STANDARD.encode(sign(&key, &format!("{id}.{time}.{body}"))));
        post(&[("webhook-id", id), ("webhook-timestamp", &time), ("webhook-signature", &signature)], body)
    };
    for refused in [
        post(&[], "x"),
        as_github("wrong", "x"),
        as_standard("old", 3_600, "x"),
        api.send("POST /v1/hooks/job", &[], "x"),
    ] {
        assert_eq!(refused.problem().0, 401);
    }
    let fired = [
        as_github(&secret, "first-body"),
        as_github(&secret, "first-body"),
        as_standard("a", 0, "second-body"),
        as_standard("a", 5, "second-body"),
    ];
    assert_eq!(fired.map(|reply| reply.success()["fired"] == true), [true, false, true, false]);
    wait_for("both runs", || rig.statuses() == ["ok", "ok"]);
    has(&rig.last().text(), &["second-body", "untrusted"]);
    rig.run(&["cron", "trigger", "job", "--revoke"]);
    assert_eq!((as_github(&secret, "third").problem().0, rig.request_count()), (401, 2));
}

#[test]
fn flags_that_do_not_fit_are_refused() {
    let rig = Rig::new(steps([]));
    for (flags, cause) in [
        (&["--each", "ls", "--if-changed", "ls"][..], "cannot be used with"),
        (&["--each", " "], "empty"),
        (&["--each", "ls", "--parallel", "0"], "16"),
        (&["--each", "https://example.com"], "curl"),
        (&["--each", "ls", "--needs", "a-value"], "'$NAME'"),
    ] {
        has(&rig.start(&[&["cron", "add", "@daily", "go"], flags].concat()).finish(2).err, &[cause]);
    }
    assert!(rig.listing(&["cron", "list"]).is_empty());
}

#[test]
fn a_failed_item_is_named_and_the_third_says_that_the_job_is_paused() {
    let (rig, hook) = (Rig::new(|_| say("[FAILED] no luck")), Hook::start(&[]));
    rig.add_job("every 1h", &["--each", "seq -f ticket%g 5", "--webhook", &hook.at("/")]);
    tick(&rig);
    let alert_for = |item: &str| hook.posts().into_iter().find(|post| post.body.contains(item)).unwrap().body;
    assert!(!alert_for("ticket1").contains("cron resume") && alert_for("ticket3").contains("cron resume"));
    has(&rig.run(&["cron", "status"]).out, &["2 items in its queue"]);
}
