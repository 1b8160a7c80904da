//! Runs the binary in a home and a workspace of its own. A request that the model refused fails the test.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::UNIX_EPOCH;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::model::Model;
use super::{Answer, HELD, Request, Wire, call, exec, say, steps, wait_for};

pub const KEY: &str = "sk-made-up-0123456789abcdef";
const BINARY: &str = env!("CARGO_BIN_EXE_hakase");

pub struct Rig {
    pub root: PathBuf,
    pub home: PathBuf,
    pub work: PathBuf,
    model: Model,
    _scratch: TempDir,
}

pub struct Running {
    child: Child,
    out: NamedTempFile,
    err: NamedTempFile,
}

pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Rig {
    pub fn new(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self::within(tempfile::tempdir().unwrap(), script)
    }

    /// With a home folder that does not lie in `/tmp`, as a user's does not.
    pub fn outside_tmp(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self::within(tempfile::tempdir_in("/var/tmp").unwrap(), script)
    }

    fn within(scratch: TempDir, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        let root = scratch.path().canonicalize().unwrap();
        // Longer than a socket address can hold.
        let (home, work) = (root.join("home-".repeat(25)), root.join("work"));
        [&home, &work].map(fs::create_dir).into_iter().for_each(Result::unwrap);
        let rig = Self { root, home, work, model: Model::start(), _scratch: scratch };
        rig.script(script);
        rig.configured(json!({}))
    }

    /// A run of session `s` that sits in the command [`HELD`].
    pub fn held() -> (Self, Running) {
        let rig = Self::new(steps([exec(HELD)]));
        let running = rig.start_until_held();
        (rig, running)
    }

    pub fn start_until_held(&self) -> Running {
        let running = self.start(&["run", "go", "--session", "s", "--json"]);
        wait_for("the command to start", || !self.words("log").is_empty());
        running
    }

    pub fn script(&self, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) {
        self.model.state.lock().unwrap().script = Arc::new(script);
    }

    pub fn configured(self, settings: Value) -> Self {
        self.configure(settings);
        self
    }

    pub fn configure(&self, settings: Value) {
        // The language servers that happen to be installed on this machine must not take part.
        let lsp = json!({"rust": false, "python": false, "typescript": false, "go": false, "c": false});
        let mut config = json!({"provider": "openai-compatible", "base_url": self.model.url, "model_name": "m",
            "api_key": KEY, "retry": {"base_delay_ms": 1}, "lsp": lsp});
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        fs::write(self.home.join("config.json"), config.to_string()).unwrap();
    }

    pub fn url(&self) -> &str {
        &self.model.url
    }

    /// The server's address, without a path.
    pub fn origin(&self) -> &str {
        self.model.url.trim_end_matches("/v1")
    }

    pub fn on(self, wire: Wire) -> Self {
        self.configure_on(wire, json!({}));
        self
    }

    pub fn configure_on(&self, wire: Wire, mut settings: Value) {
        settings["provider"] = wire.provider().into();
        settings["base_url"] =
            if matches!(wire, Wire::Chat | Wire::Responses) { self.url() } else { self.origin() }.into();
        self.configure(settings);
    }

    /// Leaves the home folder without settings.
    pub fn unconfigured(self) -> Self {
        fs::remove_file(self.home.join("config.json")).unwrap();
        self
    }

    pub fn count_tokens(&self, count: fn(usize) -> usize) {
        self.model.state.lock().unwrap().count_tokens = count;
    }

    /// Makes the server report a token for every four bytes, where it otherwise always reports 100.
    pub fn counting_tokens(self) -> Self {
        self.count_tokens(|bytes| bytes / 4);
        self
    }

    pub fn serve(&self, path: &str, page: Answer) {
        self.model.state.lock().unwrap().pages.insert(path.to_owned(), page);
    }

    pub fn visits(&self) -> Vec<String> {
        self.model.state.lock().unwrap().visits.clone()
    }

    /// When each request came, in milliseconds since 1970.
    pub fn arrivals(&self) -> Vec<u64> {
        let arrivals = self.model.state.lock().unwrap().arrivals.clone();
        arrivals.iter().map(|at| at.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64).collect()
    }

    #[track_caller]
    pub fn run_with(&self, variables: &[(&str, &str)], args: &[&str], code: i32) -> Printed {
        Running::start(self.command(args).envs(variables.iter().copied())).finish(code)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.program(BINARY, args)
    }

    /// A shell line in which `$0` is the binary.
    pub fn shell(&self, line: &str) -> Running {
        Running::start(&mut self.program("sh", &["-c", line, BINARY]))
    }

    pub fn program(&self, program: &str, args: &[&str]) -> Command {
        // Under nohup, or in the background of a script, the tests ignore signals that they send to the binary.
        let mut command = Command::new(if cfg!(target_os = "macos") { "genv" } else { "/usr/bin/env" });
        command.args(["--default-signal=HUP,INT,QUIT", program]);
        command.args(args).current_dir(&self.work).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", &self.root)
            .env("HAKASE_HOME", &self.home);
        command
    }

    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Printed {
        self.start(args).finish(0)
    }

    /// Runs a task as session `s`, and returns the tool results that the last request held.
    #[track_caller]
    pub fn results(&self) -> Vec<String> {
        self.results_with(&[])
    }

    #[track_caller]
    pub fn results_with(&self, variables: &[(&str, &str)]) -> Vec<String> {
        self.run_with(variables, &["run", "go", "--session", "s"], 0);
        self.last().results
    }

    #[track_caller]
    pub fn listing(&self, args: &[&str]) -> Vec<Value> {
        serde_json::from_str(&self.run(&[args, &["--json"]].concat()).out).unwrap()
    }

    pub fn status(&self) -> Value {
        self.listing(&["sessions", "list"])[0]["status"].clone()
    }

    /// One actor in the tree of session `s`; null if there is none.
    pub fn actor(&self, id: &str) -> Value {
        self.listing(&["tree", "s"]).into_iter().find(|actor| actor["id"] == id).unwrap_or_default()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.model.state.lock().unwrap().requests.clone()
    }

    pub fn request_count(&self) -> usize {
        self.model.state.lock().unwrap().requests.len()
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        wait_for(&format!("{count} requests"), || self.request_count() >= count);
    }

    pub fn last(&self) -> Request {
        self.model.state.lock().unwrap().requests.last().unwrap().clone()
    }

    #[cfg(target_os = "linux")]
    pub fn last_where(&self, is_wanted: impl Fn(&Request) -> bool) -> Option<Request> {
        self.model.state.lock().unwrap().requests.iter().rfind(|request| is_wanted(request)).cloned()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Makes the workspace a repository on `main`, with its present files and `a.txt` in one commit.
    pub fn with_repository(self) -> Self {
        self.write("../.gitconfig", "[user]\nname = test\nemail = test@example.com\n");
        self.write("a.txt", "one\n");
        self.sh("git init -qb main && git add -A && git commit -qm first");
        self
    }

    /// Runs a line as the user, and returns what it prints.
    #[track_caller]
    pub fn sh(&self, line: &str) -> String {
        self.shell(line).finish(0).out
    }

    /// Runs each as a script of its own, which no rule for command lines can see into. Returns the results.
    #[track_caller]
    pub fn run_scripts(&self, scripts: &[&str], variables: &[(&str, &str)]) -> Vec<String> {
        let step = |script: &&str| {
            call("system_exec", json!({"command": "sh -c \"$SCRIPT\"", "env": {"SCRIPT": script}}))
        };
        let (answers, next) = (Vec::from_iter(scripts.iter().map(step)), AtomicUsize::new(0));
        self.script(move |_| {
            answers.get(next.fetch_add(1, Ordering::SeqCst)).cloned().unwrap_or_else(|| say("DONE"))
        });
        let mut results = self.results_with(variables);
        results.split_off(results.len() - scripts.len())
    }

    /// Empty if the file does not exist.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.work.join(path)).unwrap_or_default()
    }

    pub fn words(&self, path: &str) -> Vec<String> {
        self.read(path).split_whitespace().map(str::to_owned).collect()
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.home.join("journal.db")).unwrap()
    }

    /// The files in home, other than the settings, that hold this text.
    pub fn stored_copies(&self, text: &str) -> Vec<PathBuf> {
        let files = ignore::WalkBuilder::new(&self.home).standard_filters(false).build().flatten();
        let holds = |path: &Path| {
            fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
        };
        files
            .map(|entry| entry.into_path())
            .filter(|path| !path.ends_with("config.json") && holds(path))
            .collect()
    }

    /// Waits until no process is at work in the workspace.
    #[track_caller]
    pub fn wait_until_no_process_is_left(&self) {
        let is_ours =
            |entry: fs::DirEntry| fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == self.work);
        let is_any_left = || match cfg!(target_os = "macos") {
            true => !Command::new("lsof")
                .args(["-t", "-a", "-d", "cwd"])
                .arg(&self.work)
                .output()
                .unwrap()
                .stdout
                .is_empty(),
            false => fs::read_dir("/proc").unwrap().flatten().any(is_ours),
        };
        wait_for("every process to end", || !is_any_left());
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let refused = self.model.state.lock().unwrap().refused.clone();
        assert!(refused.is_empty() || std::thread::panicking(), "invalid requests: {refused:?}");
    }
}

impl Running {
    /// Output goes to files, so that nothing left behind can hold a pipe open.
    pub fn start(command: &mut Command) -> Self {
        let (out, err) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let open = |file: &NamedTempFile| File::create(file.path()).unwrap();
        Self { child: command.stdout(open(&out)).stderr(open(&err)).spawn().unwrap(), out, err }
    }

    pub fn take_input(&mut self) -> Option<std::process::ChildStdin> {
        self.child.stdin.take()
    }

    pub fn printed(&self) -> Printed {
        let read =
            |file: &NamedTempFile| String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned();
        Printed { out: read(&self.out), err: read(&self.err) }
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.try_wait().unwrap().map(|status| status.code().unwrap_or(-1))
    }

    #[track_caller]
    pub fn finish(mut self, code: i32) -> Printed {
        wait_for("the process to exit", || self.exit_code().is_some());
        let printed = self.printed();
        assert_eq!(self.exit_code(), Some(code), "{}{}", printed.out, printed.err);
        printed
    }

    #[cfg(target_os = "linux")]
    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `kill -9`. Returns whether that is what ended it.
    pub fn kill(mut self) -> bool {
        self.child.kill().unwrap();
        self.child.wait().unwrap().code().is_none()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The events of one type in JSON Lines.
pub fn events(lines: &str, kind: &str) -> Vec<Value> {
    lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|event| event["type"] == kind)
        .collect()
}
