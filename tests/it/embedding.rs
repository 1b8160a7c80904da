//! The library's public interface.

use std::path::Path;

use hakase::{Status, Task};

use crate::support::*;

#[test]
fn the_example_runs_a_task_whose_commands_are_confined() {
    let example = Path::new(env!("CARGO_BIN_EXE_hakase")).with_file_name("examples/embed");
    assert!(example.exists(), "`cargo test` builds the example, as does `cargo build --examples`");
    let rig = Rig::new(steps([exec("sh try.sh")]));
    rig.write("try.sh", "echo in > inside; echo out > ../outside");
    let printed = rig.shell(&format!("'{}' go", example.display())).finish(0);
    assert_eq!((printed.out.as_str(), printed.err.as_str()), ("\"DONE\"\n", "system_exec \"sh try.sh\"\n"));
    assert_eq!(
        (rig.read("inside").as_str(), rig.read("../outside").as_str(), rig.status()),
        ("in\n", "", json!("completed"))
    );
}

/// No command is run, since its keeper would be a copy of these tests.
#[test]
fn a_run_can_be_limited_stopped_dropped_and_resumed() {
    let read = || call("read_file", json!({"path": "."}));
    let (rig, hakase) = (Rig::new(in_turn([read(), Answer::Mute, Answer::Mute])), hakase::init());
    let start = |task: Task| hakase.start(task.home(&rig.home).workspace(&rig.work)).unwrap();
    let paused = start(Task::new("go").session("s").model("other").max_steps(1)).finish().unwrap();
    assert_eq!((paused.status, rig.last().model.as_str()), (Status::Paused, "other"));

    let run = start(Task::resume("s").max_steps(9));
    rig.wait_for_requests(2);
    has(&start(Task::resume("s")).finish().unwrap_err().to_string(), &["is running"]);
    run.stop();
    assert_eq!(run.finish().unwrap().status, Status::Interrupted);
    let run = start(Task::resume("s"));
    rig.wait_for_requests(3);
    drop(run);
    assert_eq!(rig.status(), "interrupted");

    let mut run = start(Task::resume("s"));
    let last = run.by_ref().last().unwrap();
    assert_eq!(events(&last.to_json(), "finished")[0]["session"], run.session());
    assert_eq!(
        (last.kind(), last.text("text"), run.finish().unwrap().status),
        ("finished", Some("DONE"), Status::Completed)
    );
    assert_eq!((start(Task::resume("s")).finish().unwrap().text.as_str(), rig.request_count()), ("DONE", 4));
    assert!(hakase.start(Task::resume("../s")).is_err() && start(Task::resume("t")).finish().is_err());
}
