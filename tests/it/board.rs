//! The task board, from the command line and as a tool.

use crate::support::*;

fn board(rig: &Rig, line: &str) -> String {
    rig.shell(&format!("\"$0\" board {line}")).finish(0).out
}

fn refused(rig: &Rig, line: &str) -> String {
    rig.shell(&format!("\"$0\" board {line}")).finish(1).err
}

#[test]
fn the_verbs_move_a_task_through_its_life() {
    let rig = Rig::new(steps([]));
    assert_eq!(
        board(&rig, "new Write the report --priority LOW --tag a,b"),
        "t1 [pending, low] Write the report\n"
    );
    has(&board(&rig, "new Send it --depends-on t1 --priority high"), &["blocked", "waits for t1"]);
    has(&refused(&rig, "claim t2"), &["only a pending task"]);
    has(&refused(&rig, "done 2"), &["waits for t1"]);
    has(&refused(&rig, "update t1 --depends-on t2"), &["depend on itself"]);
    has(&refused(&rig, "new x --depends-on t9"), &["no task t9"]);
    assert_eq!(
        rig.listing(&["board", "list"]).iter().map(|task| &task["id"]).collect::<Vec<_>>(),
        ["t2", "t1"]
    );

    has(&board(&rig, "claim t1 --assignee night"), &["in_progress", "night"]);
    board(&rig, &format!("done t1 'see out.md {KEY}'"));
    has(&board(&rig, "get t1"), &["result: see out.md [secret hidden]", "tags: a, b"]);
    has(&refused(&rig, "cancel t1"), &["is completed"]);
    assert_eq!(board(&rig, "summary"), "1 pending, 1 completed\n");
    board(&rig, "fail t2 'no address'");
    board(&rig, "archive t1");
    assert_eq!(
        (
            rig.listing(&["board", "list"]).len(),
            rig.listing(&["board", "list", "--status", "archived"]).len()
        ),
        (1, 1)
    );

    board(&rig, "new \"$(printf 'Later\\033[2J')\" --depends-on t2");
    board(&rig, "delete t2");
    assert_eq!(board(&rig, "get t3"), "t3 [pending] Later\\u{1b}[2J\n");
    assert_eq!(rig.shell(r#"mkdir other; cd other; "$0" board list --json"#).finish(0).out, "[]\n");
}

#[test]
fn of_many_who_claim_a_task_one_gets_it() {
    let rig = Rig::new(steps([]));
    board(&rig, "new Contested");
    let mut claims: Vec<Running> = (0..8).map(|_| rig.start(&["board", "claim", "t1"])).collect();
    wait_for("the claims", || claims.iter_mut().all(|claim| claim.exit_code().is_some()));
    assert_eq!(claims.iter_mut().filter_map(Running::exit_code).sum::<i32>(), 7);
}

#[test]
fn the_tool_takes_loose_arguments_and_explains_a_refusal() {
    let calls = [
        json!({"action": "create_task", "title": "One", "tags": "x", "parent_id": "", "status": "pending"}),
        json!({"action": "create", "title": "Two", "dependencies": [1], "parent_id": "t1"}),
        json!({"action": "update", "id": 1, "status": "completed", "result": "3 rows"}),
        json!({"action": "list", "status": "pending,blocked"}),
        json!({"action": "get", "id": "t1"}),
        json!({"action": "create", "title": "Three", "dependencies": ["t2"], "tags": []}),
        json!({"action": "update", "id": "t3", "dependencies": []}),
        json!({"action": "done", "id": "t3"}),
        json!({"action": "archive", "id": "t3"}),
        json!({"action": "create"}),
        json!({"action": "update", "id": "t2", "status": "finished"}),
        json!({"action": "get"}),
        json!({"action": "delete", "id": "t2"}),
    ];
    let rig = Rig::new(steps([together(calls.map(|arguments| call("task", arguments)))]));
    let expected = [
        "t1 [pending] One",
        "waits for t1",
        "completed",
        "t2 [pending] Two\n",
        "3 rows",
        "blocked",
        "t3 [pending]",
        "completed",
        "archived",
        "needs a title",
        "the choices are",
        "needs an id",
        "Deleted",
    ];
    rig.results().iter().zip(expected).for_each(|(result, words)| has(result, &[words]));

    assert_eq!(rig.listing(&["board", "list"])[0]["session"], "s");
    rig.run(&["sessions", "delete", "s"]);
    assert_eq!(rig.listing(&["board", "list"]).len(), 1, "the board outlasts a session");
}
