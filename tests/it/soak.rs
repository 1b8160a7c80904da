//! One server with everything on, under random kills and a disk that fills.
//!
//! The work comes in rounds. In each, the API starts a session that uses a command, a Python kernel, a language server,
//! an approval, a sub-agent in a worktree and a wait. Meanwhile a chat and a job's queue each start another. Hooks run
//! throughout, and traces are sent. Every effect leaves a mark that names its round.

use std::collections::HashSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::language_servers::path_with;
use crate::support::*;

/// This is set in the copy of the test that has a mount namespace of its own.
const INSIDE: &str = "SOAK_HAS_MOUNTS";
const KINDS: [&str; 3] = ["api", "chat", "item"];
/// The disk fills during one in this many of the server's lives.
const FULL_DISK_ODDS: u32 = 8;

#[test]
#[ignore = "installs ty"]
fn a_short_soak_repeats_nothing_loses_nothing_and_leaks_nothing() {
    soak(40, 6);
}

#[test]
#[ignore = "the long mode takes minutes"]
fn long_soak() {
    soak(1_000, 40);
}

/// Kills the server until `target` kills have landed, and then has one server do `calm_rounds` more rounds.
fn soak(target: usize, calm_rounds: usize) {
    if std::env::var_os(INSIDE).is_none() {
        return run_again_with_own_mounts();
    }
    let mut soak = Soak::new();
    let mut chance = fastrand::Rng::with_seed(1);
    let (mut kills, mut full_disks) = (0, 0);
    while kills < target {
        soak.begin_round();
        // The time allowed grows, so that a slow machine gets to the end too.
        for allowed in (400..).step_by(40) {
            assert!(allowed < 5_000, "round {} does not end: {}", soak.round, soak.latest_sessions());
            let life = Duration::from_millis(chance.u64(0..allowed));
            let fills_after = (chance.u32(0..FULL_DISK_ODDS) == 0).then(|| life.mul_f64(chance.f64()));
            let is_done = soak.live(life, fills_after);
            kills += 1;
            full_disks += usize::from(fills_after.is_some());
            if is_done {
                break;
            }
        }
        soak.verify_round();
    }
    println!("{kills} kills and {full_disks} full disks in {} rounds", soak.round);

    let api = soak.rig.api();
    let mut samples = Vec::new();
    for _ in 0..calm_rounds {
        soak.begin_round();
        wait_for("a calm round", || soak.play_the_user(&api).is_some());
        wait_for("the round's processes to end", || soak.processes() == [api.server.pid()]);
        samples.push(footprint(api.server.pid()));
        soak.verify_round();
    }
    api.server.kill();
    soak.rig.wait_until_no_process_is_left();
    soak.verify();
    assert_no_trend(&samples);
}

fn run_again_with_own_mounts() {
    path_with("ty");
    let mut copy = Command::new("unshare");
    copy.args(["--map-root-user", "--mount"]).arg(std::env::current_exe().unwrap());
    copy.args([std::thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"]);
    let output = copy.env(INSIDE, path_with("ty")).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        .replace("test result", "copy's result");
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    println!("{printed}");
}

/// Returns the name of a request's task, such as `chat7z`.
fn task_of(request: &Request) -> String {
    let told = [&[request.goal.clone()][..], &request.said].concat().join(" ");
    let (_, task) = told.split_once("task=").unwrap();
    task.chars().take_while(char::is_ascii_alphanumeric).collect()
}

fn model(request: &Request) -> Answer {
    let task = task_of(request);
    let mark = |path: String| {
        call("patch", json!({"path": path, "old_string": "x = 1", "new_string": "x = 1 + nowhere"}))
    };
    let steps = match request.is_sub_agent() {
        true => vec![call("write_file", json!({"path": format!("merged/{task}"), "content": "once"}))],
        false if task.starts_with("api") => vec![
            mark(format!("marks/{task}.py")),
            exec(&format!("echo {task}.command >> log; setsid sleep 600 &")),
            call(
                "python_interpreter",
                json!({"code": format!("with open('log', 'a') as log: log.write('{task}.cell\\n')")}),
            ),
            call("delegate_task", json!({"goal": format!("task={task}"), "isolation": "worktree"})),
            call(
                "wait_for",
                json!({"command": format!("echo >> checks/{task}; test $(wc -l < checks/{task}) -ge 2"), "every": "1s"}),
            ),
        ],
        false => vec![
            mark(format!("marks/{task}.txt")),
            exec(&format!("echo {task}.command >> log")),
            call("read_file", json!({"path": "a.txt"})),
        ],
    };
    steps.get(request.step).cloned().unwrap_or_else(|| say(&format!("answer to {task}.")))
}

struct Soak {
    rig: Rig,
    telegram: Telegram,
    deliveries: Hook,
    collector: Hook,
    token: String,
    round: usize,
}

impl Soak {
    fn new() -> Self {
        let rig = Rig::new(model);
        rig.sh("mount -t tmpfs -o size=96m tmpfs \"$HAKASE_HOME\"");
        rig.write(".gitignore", "log\nqueue\nchecks\noutputs\n.venv\n");
        rig.sh("mkdir checks; python3 -m venv --without-pip .venv; touch .venv/hakase.lock .venv/hakase.ready queue");
        let rig = rig.with_repository();
        let ty = format!("{}/ty", std::env::var(INSIDE).unwrap().split(':').next().unwrap());
        let hook = json!([{"matcher": "Bash|Edit|Write", "hooks": [{"command": format!("md5sum | cut -c-32 >> '{}/hooked'", rig.root.display())}]}]);
        let telegram = Telegram::serving(
            &rig,
            json!({
                "sandbox": {"permissions": {"patch": "ask"}, "read_roots": [ty]},
                "lsp": {"python": {"command": ty, "args": ["server"], "extensionToLanguage": {".py": "python"}}},
                "hooks": {"PreToolUse": hook, "PostToolUse": hook},
            }),
        );
        let (deliveries, collector) = (Hook::start(&[]), Hook::start(&[]));
        fs::write(rig.home.join("daemon.env"), format!("OTEL_EXPORTER_OTLP_ENDPOINT={}\n", collector.at("")))
            .unwrap();
        rig.add_job("every 1h", &["--each", "cat queue", "--webhook", &deliveries.at("/")]);
        Self { token: rig.token(&[]), rig, telegram, deliveries, collector, round: 0 }
    }

    fn begin_round(&mut self) {
        self.round += 1;
        let round = self.round;
        for file in [format!("api{round}z.py"), format!("chat{round}z.txt"), format!("item{round}z.txt")] {
            self.rig.write(&format!("marks/{file}"), "x = 1\n");
        }
        self.rig.write("queue", format!("{}task=item{round}z\n", self.rig.read("queue")));
        self.telegram.write(&format!("/new task=chat{round}z"));
    }

    /// Starts a server, works with it for this long, and kills it. Returns whether the round is done.
    fn live(&self, life: Duration, fills_after: Option<Duration>) -> bool {
        let began = Instant::now();
        let mut api = Api {
            address: String::new(),
            token: self.token.clone(),
            server: self.rig.start(&["serve", "--listen", "0"]),
        };
        let filler = self.rig.home.join("filler");
        let pid = rustix::process::Pid::from_raw(api.server.pid()).unwrap();
        let mut is_done = false;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                if let Some(delay) = fills_after {
                    std::thread::sleep(delay);
                    std::io::copy(
                        &mut fs::File::open("/dev/zero").unwrap(),
                        &mut fs::File::create(&filler).unwrap(),
                    )
                    .unwrap_err();
                }
                std::thread::sleep(life.saturating_sub(fills_after.unwrap_or_default()));
                rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
            });
            while began.elapsed() < life && !is_done {
                api.address = api.server.printed().out.trim().trim_start_matches("http://").to_owned();
                is_done = self.play_the_user(&api).is_some();
                std::thread::sleep(Duration::from_millis(30));
            }
        });
        api.server.kill();
        wait_for("every process to end", || self.processes().is_empty());
        let _ = fs::remove_file(filler);
        is_done
    }

    /// Does what the round's user has left to do, all of which may be repeated. Returns `None` until the round is done.
    fn play_the_user(&self, api: &Api) -> Option<()> {
        let round = self.round;
        let send = |request: &str, key: &str, body: Value| {
            let reply = api.try_send(request, &[("Idempotency-Key", key)], &body.to_string()).ok()?;
            (reply.status < 300).then(|| reply.whole())?
        };
        let id = format!("api{round}z");
        send("POST /v1/sessions", &id, json!({"id": id, "prompt": format!("task={id}")}))?;
        send(
            &format!("POST /v1/sessions/{id}/messages"),
            &format!("note {id}"),
            json!({"text": format!("note on {id}.")}),
        )?;
        for item in send("GET /v1/inbox", "", Value::Null)?["items"].as_array()? {
            send(&format!("POST /v1/inbox/{}", item["id"].as_str()?), "", json!({"approved": true}));
        }
        let sessions = send("GET /v1/sessions?limit=3", "", Value::Null)?;
        let sessions = sessions["items"].as_array()?;
        for session in
            sessions.iter().filter(|session| session["status"] == "paused" || session["status"] == "failed")
        {
            // Kills in a row pause a session for good, or fail a job's run, since its resumes get nowhere. It must go
            // on by itself after all else.
            let path = format!("/v1/sessions/{}", session["id"].as_str()?);
            if send(&format!("GET {path}/report"), "", Value::Null)?["reason"]
                .to_string()
                .contains("no progress")
            {
                send(&format!("POST {path}/resume"), "", json!({}));
            }
        }
        let has_item = self.rig.last_where(|request| task_of(request) == format!("item{round}z")).is_some();
        if !has_item && self.rig.home.join("filler").metadata().is_err() {
            send("POST /v1/jobs/job/run", "", json!({}));
        }
        let is_delivered = |task: &str| {
            self.deliveries.posts().iter().any(|post| post.body.contains(&format!("answer to {task}.")))
        };
        let is_done = sessions.iter().all(|session| session["status"] == "completed")
            && !self.telegram.sent_with(&format!("answer to chat{round}z.")).is_empty()
            && is_delivered(&format!("item{round}z"));
        is_done.then_some(())
    }

    fn latest_sessions(&self) -> String {
        self.rig.sh(r#"for id in $("$0" sessions list | awk 'NR > 1 && NR < 5 { print $1 }'); do "$0" sessions show $id | tail -n 30; done"#)
    }

    /// Returns the processes that run in the workspace or in a worktree.
    fn processes(&self) -> Vec<i32> {
        let is_ours = |pid: &i32| {
            fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&self.rig.root))
        };
        let pids = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(is_ours).collect()
    }

    /// Checks that what the model was told of each call of this round is true. A kill or the full disk may have kept a
    /// call from having its effect.
    fn verify_round(&self) {
        let rig = &self.rig;
        for task in KINDS.map(|kind| format!("{kind}{}z", self.round)) {
            let last = rig.last_where(|request| !request.is_sub_agent() && task_of(request) == task).unwrap();
            let told = |step: usize, text: &str| last.results[step].contains(text);
            let mut facts = vec![
                rig.sh(&format!("cat marks/{task}.*")).matches("nowhere").count()
                    == usize::from(told(0, "Patched")),
                !told(1, "[exit code 0") || rig.words("log").contains(&format!("{task}.command")),
            ];
            if task.starts_with("api") {
                facts.extend([
                    !told(2, "[exit code 0") || rig.words("log").contains(&format!("{task}.cell")),
                    told(3, "has changed 1 file") == (rig.read(&format!("merged/{task}")) == "once"),
                    !told(4, "it succeeded") || rig.read(&format!("checks/{task}")).len() >= 2,
                    !told(4, "The wait has ended after"),
                    last.times_told(&format!("note on {task}.")) == 1,
                ]);
            }
            assert!(!facts.contains(&false), "{task}: {facts:?} {:?}", last.results);
        }
    }

    fn verify(&self) {
        let rig = &self.rig;
        let [commands, hooks] = ["log", "../hooked"].map(|file| rig.words(file));
        for marks in [&commands, &hooks] {
            assert_eq!(
                marks.len(),
                marks.iter().collect::<HashSet<_>>().len(),
                "something ran twice: {marks:?}"
            );
        }
        let sessions = rig.listing(&["sessions", "list"]);
        assert_eq!(sessions.len(), KINDS.len() * self.round);
        assert!(sessions.iter().all(|session| session["status"] == "completed"));

        let has_diagnostics = |request: &Request| request.results.concat().contains("introduced 1 error");
        let cells = commands.iter().filter(|mark| mark.ends_with(".cell")).count();
        let merges = rig.sh("ls merged | wc -l");
        assert!(
            cells > 0
                && rig.last_where(has_diagnostics).is_some()
                && !hooks.is_empty()
                && !crate::traces::spans(&self.collector).is_empty()
        );
        rig.script(steps([]));
        has(&rig.run(&["doctor"]).out, &["is sound"]);
        println!(
            "{} sessions completed; {} commands, {cells} cells, {} merges and {} hooks ran, none twice",
            sessions.len(),
            commands.len() - cells,
            merges.trim(),
            hooks.len(),
        );
    }
}

impl Drop for Soak {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.rig.home).status();
    }
}

/// Returns the KiB of memory that a process has allocated, and the number of its open files.
fn footprint(pid: i32) -> [usize; 2] {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let memory = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok());
    [memory.unwrap(), fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()]
}

/// Compares the lowest values of the last third of the samples with the highest of the middle third. The first third is
/// the warm-up, in which caches and pools fill.
fn assert_no_trend(samples: &[[usize; 2]]) {
    println!("KiB and open files after each calm round: {samples:?}");
    let thirds: Vec<_> = samples.chunks(samples.len().div_ceil(3)).collect();
    // Memory is still warming up at the end of the short soak.
    let memory_slack = if samples.len() < 30 { 16_384 } else { 2_048 };
    for (index, slack) in [memory_slack, 2].into_iter().enumerate() {
        let middle = thirds[1].iter().map(|sample| sample[index]).max().unwrap();
        let last = thirds[2].iter().map(|sample| sample[index]).min().unwrap();
        assert!(last <= middle + slack, "it grows from {middle} to {last}");
    }
}
