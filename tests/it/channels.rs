//! Chat channels, through Telegram: who may use one, conversations, requests, and what reaches the owner.

use crate::support::*;

const STRANGER: i64 = 99;

/// Answers each message with its own words.
fn echo(request: &Request) -> Answer {
    say(&format!("echo {}", request.said.last().unwrap_or(&request.goal)))
}

/// A person takes longer to answer a message than hakase does to note its id.
fn wait_until_noted(rig: &Rig) {
    let pending =
        || rig.database().query_row("SELECT count(due) FROM outbox", [], |row| row.get::<_, i64>(0)).unwrap();
    wait_for("an empty outbox", || pending() == 0);
}

fn reply(rig: &Rig, telegram: &Telegram, to: &Value, text: &str) {
    wait_until_noted(rig);
    telegram.message(Telegram::OWNER, json!({"text": text, "reply_to_message": {"message_id": to["id"]}}));
}

fn asking_to_write() -> (Rig, Telegram) {
    let rig = Rig::new(steps([call("write_file", json!({"path": "file", "content": "new text"}))]));
    let telegram = Telegram::serving(&rig, json!({"sandbox": {"permissions": {"write_file": "ask"}}}));
    (rig, telegram)
}

#[test]
fn a_channel_is_added_paired_used_and_removed() {
    let (rig, telegram) = (Rig::new(echo), Telegram::start());
    let _guard = DaemonGuard(&rig);
    let add = |token: &str| {
        rig.shell(&format!("printf '{token}\\r\\n' | $0 channel add Telegram --api-url {}", telegram.url()))
    };
    has(&add("1:wrong").finish(1).err, &["was not added", "token is refused"]);
    assert!(rig.listing(&["channel", "list"]).is_empty());
    has(&add(Telegram::TOKEN).finish(0).out, &["@test_bot"]);

    telegram.write("before-pairing");
    let offer = telegram.expect("hakase channel pair ");
    let code = offer["text"].as_str().unwrap().split("pair ").nth(1).unwrap().split('<').next().unwrap();
    has(&rig.start(&["channel", "pair", "WRONG"]).finish(2).err, &["nobody has been given"]);
    rig.run(&["channel", "pair", &code.to_lowercase()]);
    rig.start(&["channel", "pair", code]).finish(2);
    telegram.expect("You are paired");
    telegram.write("hello");
    telegram.expect("echo hello");
    assert_eq!(rig.request_count(), 1);
    assert_eq!(rig.listing(&["channel", "list"])[0]["owners"], json!([Telegram::OWNER.to_string()]));
    has(&rig.start(&["doctor"]).finish(0).out, &["telegram", "connected"]);
    assert_eq!(rig.stored_copies(Telegram::TOKEN), [rig.home.join("keys/telegram-token")]);

    rig.run(&["channel", "remove", "telegram"]);
    assert!(rig.listing(&["channel", "list"]).is_empty() && rig.stored_copies(Telegram::TOKEN).is_empty());
}

#[test]
fn nobody_but_an_owner_in_a_direct_chat_gets_a_model_call_or_data() {
    let (rig, telegram) = asking_to_write();
    let _daemon = rig.daemon();
    telegram.write("go");
    let request = telegram.expect("new text");
    telegram.press(STRANGER, &request, "Approve");
    for text in ["/status", "stranger-words", "yes"] {
        telegram.message(STRANGER, json!({"text": text}));
    }
    telegram.message(Telegram::OWNER, json!({"text": "/status", "chat": {"id": -5, "type": "group"}}));
    telegram.expect("only in a direct chat");
    let to_others: Vec<Value> =
        telegram.sent().into_iter().filter(|sent| sent["chat_id"] != Telegram::OWNER).collect();
    assert!(
        matches!(&to_others[..], [offer] if offer["text"].as_str().unwrap().starts_with("I do not know you")),
        "{to_others:?}"
    );
    assert_eq!((rig.request_count(), rig.listing(&["inbox"]).len()), (1, 1));
    assert!(rig.stored_copies("stranger-words").is_empty());
}

#[test]
fn a_chat_is_one_session_until_a_new_one_is_asked_for() {
    let rig = Rig::new(echo);
    let telegram = Telegram::serving(&rig, json!({}));
    let _daemon = rig.daemon();
    telegram.write("one");
    let first = telegram.expect("echo one");
    telegram.write("two");
    telegram.expect("echo two");
    assert_eq!(rig.last().goal, "one");
    telegram.write("/new three");
    telegram.expect("echo three");
    assert!(rig.last().said.is_empty());
    reply(&rig, &telegram, &first, "four");
    telegram.expect("echo four");
    assert_eq!((rig.last().goal.as_str(), rig.listing(&["sessions", "list"]).len()), ("one", 2));
    assert_eq!(telegram.sent().len(), 4);

    // A session that moves into a topic does not give its chat back to an earlier one.
    let in_topic =
        json!({"text": "five", "message_thread_id": 9, "reply_to_message": {"message_id": first["id"]}});
    telegram.message(Telegram::OWNER, in_topic);
    assert_eq!(telegram.expect("echo five")["message_thread_id"], 9);
    telegram.write("six");
    telegram.expect("echo six");
    assert_eq!(rig.last().goal, "one");
}

#[test]
fn a_running_task_is_steered_asked_about_stopped_and_resumed() {
    let rig = Rig::new(steps([exec(HELD)]));
    let telegram = Telegram::serving(&rig, json!({}));
    let _daemon = rig.daemon();
    telegram.write("go");
    wait_for("the command", || !rig.words("log").is_empty());
    telegram.write("use metres");
    telegram.write("/Status");
    telegram.expect("is running");
    telegram.write("!stop");
    telegram.expect("Stopped");
    assert_eq!(rig.request_count(), 1);
    telegram.write("/resume@test_bot");
    telegram.expect("DONE");
    assert_eq!((rig.last().times_told("use metres"), rig.words("log").len()), (1, 1));
    telegram.write("/report");
    telegram.expect("echo so-far");
}

#[test]
fn a_button_approves_once_and_its_message_then_shows_that() {
    let (rig, telegram) = asking_to_write();
    let _daemon = rig.daemon();
    telegram.write("go");
    let request = telegram.expect("new text");
    telegram.press(Telegram::OWNER, &request, "Approve");
    telegram.press(Telegram::OWNER, &request, "Deny");
    telegram.expect("DONE");
    telegram.expect("already been approved");
    let edit = telegram.expect("<b>Approved</b>");
    assert!(
        edit["method"] == "editMessageText"
            && edit["message_id"] == request["id"]
            && edit["reply_markup"].is_null()
    );
    assert_eq!(rig.read("file"), "new text");
}

#[test]
fn only_the_owners_own_bare_yes_approves() {
    let (rig, telegram) = asking_to_write();
    let _daemon = rig.daemon();
    telegram.write("go");
    let request = telegram.expect("new text");
    telegram.message(Telegram::OWNER, json!({"text": "yes", "forward_origin": {"type": "hidden_user"}}));
    telegram.expect("Noted");
    reply(&rig, &telegram, &request, "no, use another name");
    telegram.expect("DONE");
    has(&rig.last().results[0], &["use another name"]);
    assert_eq!(rig.read("file"), "");
}

#[test]
fn the_question_of_a_session_from_the_terminal_is_answered_in_the_chat() {
    let question = || call("clarify", json!({"question": "Which colour?", "choices": ["red", "blue"]}));
    let rig = Rig::new(steps([question(), call("clarify", json!({"question": "Which size?"}))]));
    let telegram = Telegram::serving(&rig, json!({}));
    let _daemon = rig.daemon();
    rig.run(&["run", "go", "--detach"]);
    telegram.press(Telegram::OWNER, &telegram.expect("Which colour?"), "blue");
    reply(&rig, &telegram, &telegram.expect("Which size?"), "large");
    telegram.expect("DONE");
    has(&rig.last().results.join("|"), &["blue", "large"]);
}

#[test]
fn a_file_is_saved_in_the_workspace_and_a_chart_comes_back() {
    let rig = Rig::new(|_| say("Here: ![chart](outputs/chart.png)"));
    rig.write("outputs/chart.png", png(4, 4));
    let telegram = Telegram::serving(&rig, json!({}));
    let _daemon = rig.daemon();
    telegram.upload("../../photo one.png", &png(8, 8), json!({"caption": "look"}));
    assert_eq!(telegram.expect("filename=\"chart.png\"")["method"], "sendPhoto");
    let saved = rig.sh("ls uploads/*");
    has(&rig.last().goal, &["look", saved.trim()]);
    assert_eq!(rig.last().images.len(), 1);
    assert_eq!(std::fs::read(rig.work.join(saved.trim())).unwrap(), png(8, 8));
}

#[test]
fn a_long_answer_is_split_stays_text_and_waits_out_a_rate_limit() {
    let lines: String = (0..900).map(|number| format!("line-{number}. 😀\n\n")).collect();
    let answer = format!("<a href=\"tg://user?id=1\">x</a> [y](tg://user?id=1) @everyone {KEY}\n\n{lines}");
    let rig = Rig::new(move |_| say(&answer));
    let telegram = Telegram::serving(&rig, json!({}));
    let failures = [json!({"error_code": 429, "parameters": {"retry_after": 1}}), json!({"error_code": 502})];
    telegram.bot.lock().unwrap().failures = failures.into();
    let _daemon = rig.daemon();
    telegram.write("go");
    telegram.expect("line-899.");
    let whole: String = telegram.sent().iter().map(|sent| sent["text"].as_str().unwrap()).collect();
    assert!((0..900).all(|number| whole.matches(&format!("line-{number}.")).count() == 1));
    assert!(!whole.contains("<a ") && !whole.contains(" @everyone") && !whole.contains(KEY), "{whole}");
}

#[test]
fn a_digest_reaches_the_owner_and_a_reply_goes_on_from_it() {
    let rig = Rig::new(|request| say(if request.step == 0 { "The news" } else { "The details" }));
    let telegram = Telegram::serving(&rig, json!({}));
    rig.add_job("@daily", &[]);
    let _daemon = rig.daemon();
    rig.run(&["cron", "run", "job"]);
    reply(&rig, &telegram, &telegram.expect("The news"), "say more");
    telegram.expect("The details");
    has(&rig.last().body.to_string(), &["The news", "say more"]);
    assert_eq!(telegram.sent().len(), 2);
}

#[test]
fn notify_targets_take_the_place_of_the_channels() {
    let (rig, hook) = (Rig::new(echo), Hook::start(&[]));
    let telegram = Telegram::serving(&rig, json!({"notify_targets": [{"webhook": hook.at("/")}]}));
    rig.add_job("@daily", &[]);
    let _daemon = rig.daemon();
    rig.run(&["cron", "run", "job"]);
    wait_for("the digest", || hook.posts().len() == 1);
    telegram.write("hello");
    telegram.expect("echo hello");
    assert_eq!((telegram.sent().len(), hook.posts().len()), (1, 1));
}

#[test]
fn a_revoked_token_is_reported_through_the_channel_that_still_works() {
    let (rig, telegram) = (Rig::new(echo), Telegram::start());
    let slack = Slack::serving(&rig, json!({"channels": {"telegram": telegram.settings(&rig)}}));
    telegram.bot.lock().unwrap().token = "revoked".to_owned();
    let _daemon = rig.daemon();
    slack.expect("hakase channel add telegram");
    slack.wait_for_connections(1);
    slack.message(json!({"text": "hello"}));
    slack.expect("echo hello");
    has(&rig.run(&["channel", "list"]).out, &["token is refused", "connected"]);
    assert!(rig.stored_copies(Telegram::TOKEN).is_empty());

    telegram.bot.lock().unwrap().token = Telegram::TOKEN.to_owned();
    telegram.write("again");
    telegram.expect("echo again");
}

#[test]
fn an_agent_can_neither_read_a_channels_token_nor_change_the_channel() {
    let rig = Rig::new(steps([]));
    let _telegram = Telegram::serving(&rig, json!({}));
    let binary = env!("CARGO_BIN_EXE_hakase");
    let results = rig.run_scripts(
        &[
            &format!("env; cat {}/config.json", rig.home.display()),
            &format!("{binary} channel remove telegram"),
        ],
        &[],
    );
    assert!(!results[0].contains(Telegram::TOKEN));
    assert_eq!(rig.listing(&["channel", "list"]).len(), 1, "{}", results[1]);
}

#[test]
fn a_bare_yes_approves_only_the_last_message_and_only_for_the_chats_own_session() {
    let (rig, telegram) = asking_to_write();
    let _daemon = rig.daemon();
    let answer_after = |text: &str, times: usize| {
        wait_for(text, || telegram.sent_with(text).len() == times);
        wait_until_noted(&rig);
        telegram.write("Yes 👍");
    };
    rig.run(&["run", "go", "--detach"]);
    answer_after("new text", 1);
    telegram.expect("I cannot tell");
    telegram.write("go");
    wait_for("its own request", || telegram.sent_with("new text").len() == 2);
    telegram.write("something else");
    answer_after("Noted", 1);
    wait_for("the second hint", || telegram.sent_with("I cannot tell").len() == 2);
    assert_eq!((rig.request_count(), rig.read("file").as_str()), (2, ""));
    telegram.write("/new go");
    answer_after("new text", 3);
    telegram.expect("DONE");
    assert_eq!(rig.read("file"), "new text");
}

#[test]
fn an_album_is_one_message() {
    let rig = Rig::new(steps([]));
    let telegram = Telegram::serving(&rig, json!({}));
    let _daemon = rig.daemon();
    telegram.upload("a.png", &png(8, 8), json!({"media_group_id": "1", "caption": "compare"}));
    telegram.upload("b.png", &png(9, 9), json!({"media_group_id": "1"}));
    telegram.expect("DONE");
    assert_eq!((rig.request_count(), rig.last().images.len()), (1, 2));
}

#[test]
fn a_chat_is_told_once_that_its_task_sleeps() {
    let rig = Rig::new(steps([call("wait_for", json!({"command": "test -e ready", "every": "1s"}))]));
    let telegram = Telegram::serving(&rig, json!({}));
    let _daemon = rig.daemon();
    telegram.write("go");
    telegram.expect("test -e ready");
    telegram.write("/new");
    telegram.write("/status");
    telegram.expect("succeeds: 1 session");
    rig.write("ready", "");
    telegram.expect("DONE");
    assert_eq!(telegram.sent_with("I am waiting").len(), 1);
}

#[test]
fn an_items_title_stays_text_and_a_file_reaches_the_worktree_of_its_run() {
    let rig = Rig::new(steps([
        call("write_file", json!({"path": "fix", "content": "x"})),
        say("The report"),
        exec("cat uploads/*"),
    ]))
    .with_repository();
    let telegram = Telegram::serving(&rig, json!({}));
    rig.add_job("every 1h", &["--worktree", "--each", r#"echo '{"title": "[click](https://example.com)"}'"#]);
    rig.make_job_due();
    let _daemon = rig.daemon();
    let report = telegram.expect("The report");
    assert!(!report["text"].to_string().contains("<a "), "{report}");
    wait_until_noted(&rig);
    wait_for("the checkout to be removed", || rig.sh("git worktree list").lines().count() == 1);
    telegram.upload("more.txt", b"more-details", json!({"reply_to_message": {"message_id": report["id"]}}));
    telegram.expect("DONE");
    has(&rig.last().results[1], &["more-details"]);
}

#[test]
fn a_reply_to_an_alert_without_a_session_carries_the_alert() {
    let rig = Rig::new(steps([]));
    let telegram = Telegram::serving(&rig, json!({}));
    rig.add_job("every 1h", &["--if-changed", "cat missing"]);
    rig.make_job_due();
    let _daemon = rig.daemon();
    reply(&rig, &telegram, &telegram.expect("No such file"), "why?");
    telegram.expect("DONE");
    has(&rig.last().goal, &["why?", "No such file"]);
}
