//! The outbox: webhooks, mail and commands.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::*;

const HOSTILE: &str = "<!channel> @everyone & \"$(touch pwned)\"\r\n.\r\nBcc: x@example.com 世界";

#[test]
fn a_failed_delivery_is_retried_with_its_key_and_no_model_call() {
    let (rig, hook) = (Rig::new(steps([])), Hook::start(&[500, 429]));
    rig.add_job("@daily", &["--webhook", &hook.at("/hook/made-up-token")]);
    rig.run(&["cron", "run", "job"]);
    let delivery = || rig.runs()[0]["deliveries"][0].clone();
    assert_eq!((rig.statuses(), delivery()["status"].clone()), (vec!["ok".to_owned()], json!("pending")));
    has(&rig.run(&["cron", "status"]).out, &["pending after 1 attempt (it answered 500"]);
    let _daemon = rig.daemon();
    wait_for("the delivery", || delivery()["status"] == "delivered");
    let posts = hook.posts();
    assert_eq!((posts.len(), rig.request_count()), (3, 1));
    assert!(posts.iter().all(|post| post.body == posts[0].body
        && post.headers["idempotency-key"] == delivery()["key"].as_str().unwrap()));
    assert!(rig.stored_copies("made-up-token").iter().all(|file| file.starts_with(rig.home.join("keys"))));
    rig.run(&["cron", "remove", "job"]);
    assert!(rig.stored_copies("made-up-token").is_empty());
}

#[test]
fn a_refusal_is_final_and_alerts_and_silence_sends_nothing() {
    let (rig, hook) = (
        Rig::new(in_turn([say("[SILENT]")])).configured(json!({"alert_command": "cat >> alerts"})),
        Hook::start(&[404]),
    );
    rig.add_job("@daily", &["--webhook", &hook.at("/")]);
    ["run job", "run job", "tick"]
        .iter()
        .for_each(|words| drop(rig.shell(&format!("\"$0\" cron {words}")).finish(0)));
    assert_eq!((hook.posts().len(), &rig.runs()[1]["deliveries"][0]["status"]), (1, &json!("failed")));
    assert_eq!(rig.read("alerts").matches("could not be delivered").count(), 1);
}

#[test]
fn a_digest_stays_text_and_fits_each_service() {
    let (rig, hook) = (
        Rig::new(steps([say(&format!(
            "{HOSTILE}\n{}",
            (0..1500).map(|n| format!("{n}😀")).collect::<String>()
        ))])),
        Hook::start(&[]),
    );
    let [json, slack, discord, ntfy] =
        ["/json", "/services/T1/B1/x", "/api/webhooks/1/x", "/topic"].map(|path| hook.at(path));
    rig.add_job(
        "@daily",
        &[
            "--webhook",
            &json,
            "--webhook",
            &slack,
            "--webhook",
            &discord,
            "--command",
            "cat > got; env > env",
        ],
    );
    rig.run(&[
        "cron",
        "add",
        "@daily",
        "go",
        "--name",
        "Ünï\r\nX-Evil: 1",
        "--webhook",
        &ntfy,
        "--webhook-format",
        "NTFY",
    ]);
    ["job", "ünï x-evil: 1"].iter().for_each(|job| drop(rig.run(&["cron", "run", job])));
    let post = |url: &str| hook.posts().into_iter().find(|post| url.ends_with(&post.path)).unwrap();
    let fields = |url: &str| serde_json::from_str::<Value>(&post(url).body).unwrap();
    has(fields(&json)["text"].as_str().unwrap(), &[HOSTILE, "1499😀"]);
    has(fields(&slack)["text"].as_str().unwrap(), &["&lt;!channel&gt; @everyone &amp; "]);
    let content = fields(&discord)["content"].as_str().unwrap().to_owned();
    assert!(content.encode_utf16().count() <= 2000 && content.contains("[cut here; all of it is in"));
    assert_eq!(fields(&discord)["allowed_mentions"], json!({"parse": []}));
    assert!(post(&ntfy).body.len() <= 4096 && !post(&ntfy).headers.contains_key("x-evil"));
    assert!(post(&ntfy).headers["title"].to_str().unwrap().starts_with("=?UTF-8?B?"));
    assert!(
        rig.read("got").starts_with(HOSTILE)
            && !rig.work.join("pwned").exists()
            && !rig.read("env").contains(KEY)
    );
}

/// Takes one mail, and returns all that the client said.
fn take_mail(listener: &TcpListener) -> String {
    let (mut stream, mut heard, mut is_data) = (listener.accept().unwrap().0, String::new(), false);
    stream.write_all(b"220 test\r\n").unwrap();
    for line in BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok) {
        heard += &format!("{line}\n");
        let reply = match line.split(' ').next().unwrap() {
            _ if is_data && line != "." => continue,
            "EHLO" => "250-test\r\n250 AUTH PLAIN",
            "AUTH" => "235 ok",
            "DATA" => "354 go",
            "QUIT" => "221 bye",
            _ => "250 ok",
        };
        is_data = reply.starts_with("354");
        let _ = write!(stream, "{reply}\r\n");
    }
    heard
}

#[test]
fn a_mail_has_one_recipient_whatever_its_text_says() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let smtp = json!({"host": "127.0.0.1", "port": listener.local_addr().unwrap().port(), "username": "bot@example.com", "password": "${MAIL}"});
    let rig = Rig::new(steps([say(HOSTILE)])).configured(json!({"smtp": smtp}));
    std::fs::write(rig.home.join("daemon.env"), "# for the daemon\r\nexport MAIL=\"pass\"\r\n").unwrap();
    rig.start(&["cron", "add", "@daily", "go", "--email", "a@example.com\r\nBcc: b@example.com"]).finish(2);
    rig.add_job("@daily", &["--email", "me@example.com"]);
    let running = rig.start(&["cron", "run", "job"]);
    let heard = take_mail(&listener);
    running.finish(0);
    has(
        &heard,
        &[
            "AUTH PLAIN AGJvdEBleGFtcGxlLmNvbQBwYXNz",
            "MAIL FROM:<bot@example.com>",
            "Subject: job, ",
            "MIME-Version: 1.0",
            "Content-Type: text/plain",
            "Content-Type: text/html",
        ],
    );
    assert_eq!((heard.matches("RCPT TO").count(), heard.matches("\n.\n").count()), (1, 1));
    assert_eq!(rig.runs()[0]["deliveries"][0]["status"], "delivered");
}

#[test]
#[ignore = "installs aiosmtpd"]
fn a_real_mail_server_takes_a_digest_over_starttls() {
    let rig = Rig::new(steps([say(&format!(
        "{HOSTILE}\n\n**Rain** ![Chart](outputs/a.png) [table](outputs/a.csv)"
    ))]));
    rig.write("outputs/a.png", png(4, 4));
    rig.write("outputs/a.csv", "mm\n12\n");
    let python = install("smtp", "python3 -m venv . && bin/pip install -q aiosmtpd").display().to_string();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    rig.write("cert.pem", identity.cert.pem());
    rig.write("key.pem", identity.signing_key.serialize_pem());
    let _server = rig.shell(&format!(
        "exec {python}/bin/python -m aiosmtpd -n -l 127.0.0.1:{port} --tlscert cert.pem --tlskey key.pem -c aiosmtpd.handlers.Mailbox mail"
    ));
    wait_for("the server", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    rig.configure(json!({"smtp": {"host": "localhost", "port": port, "security": "starttls"}, "ca_file": rig.work.join("cert.pem")}));
    rig.add_job("@daily", &["--email", "me@example.com"]);
    rig.run(&["cron", "run", "job"]);
    assert_eq!(rig.runs()[0]["deliveries"][0]["error"], Value::Null);
    let read = "import mailbox; [m] = mailbox.Maildir('mail'); print(m['X-RcptTo']); \
        [print(p.get_content_type(), p.get_filename(), p['Content-ID'], (p.get_payload(decode=True) or b'').decode(errors='replace')) for p in m.walk()]";
    has(
        &rig.shell(&format!("python3 -c \"{read}\"")).finish(0).out,
        &[
            "me@example.com\n",
            "text/plain None None <!channel>",
            "Bcc: x@example.com 世界",
            "&lt;!channel&gt;",
            "<strong>Rain</strong>",
            "src=\"cid:chart-0@hakase\"",
            "image/png a.png <chart-0@hakase>",
            "text/csv a.csv None mm\n12",
        ],
    );
}

#[test]
fn a_digest_that_could_not_be_delivered_goes_to_the_mended_address() {
    let (rig, hook) = (Rig::new(in_turn([say("NEWS"), say("[SILENT]")])), Hook::start(&[404]));
    rig.add_job("@daily", &["--webhook", &hook.at("/wrong")]);
    (0..2).for_each(|_| drop(rig.run(&["cron", "run", "job"])));
    has(&rig.run(&["cron", "status"]).out, &["failed after 1 attempt"]);
    rig.run(&["cron", "edit", "job", "--webhook", &hook.at("/right")]);
    rig.run(&["cron", "tick"]);
    assert!(hook.posts()[1].path == "/right" && hook.posts()[1].body.contains("NEWS"));
    assert!(!rig.run(&["cron", "status"]).out.contains("failed"));
}

#[test]
fn a_kill_just_after_a_delivery_repeats_it_with_the_same_key() {
    let rig = Rig::new(steps([]));
    rig.add_job("@daily", &["--command", "echo $HAKASE_IDEMPOTENCY_KEY >> keys; [ -e release ] || sleep 20"]);
    let running = rig.start(&["cron", "run", "job"]);
    wait_for("the delivery", || !rig.words("keys").is_empty());
    running.kill();
    rig.write("release", "");
    rig.run(&["cron", "tick"]);
    let keys = rig.words("keys");
    assert!(keys.len() == 2 && keys[0] == keys[1] && rig.request_count() == 1, "{keys:?}");
}
