//! What an earlier format stored opens whole.

use crate::support::*;

#[test]
fn a_session_in_format_1_is_counted_shown_and_resumed() {
    let rig = Rig::new(steps([]));
    let terms = json!({"toolsets": ["exec"], "roots": {"write": [rig.work], "read": [], "deny": []}, "instruction": "",
        "context_tokens": null, "max_parallel_agents": 8, "delegate_timeout_seconds": 300, "clarify_expiry_seconds": 120});
    let call = json!({"id": "abcdefghi", "provider_id": "call_0", "name": "system_exec", "arguments": "{\"command\":\"echo old\"}"});
    let usage = json!({"input_tokens": 700, "cached_tokens": 0, "output_tokens": 10});
    let entries = [
        json!({"opened": terms}),
        json!({"message": {"kind": "prompt", "text": "go"}}),
        json!({"pinned": {"system": "The old prompt.", "tools": []}}),
        json!({"replied": {"heard": 3, "reply": {"calls": [call], "finish": "done", "usage": usage, "model": "m"}}}),
        json!({"call_finished": {"call": "abcdefghi", "tool": "system_exec", "result": {"text": "old", "ok": true}}}),
        json!({"retrying": {"attempt": 2, "max_attempts": 2, "delay_ms": 5, "cause": "503"}}),
        json!({"ended": {"paused": {"reason": "503"}}}),
    ];
    let database = rig.database();
    database.execute_batch(include_str!("../../src/journal/schema_1.sql")).unwrap();
    database.execute_batch("PRAGMA user_version = 1").unwrap();
    database
        .execute("INSERT INTO sessions VALUES ('s', ?, 'go', 'paused', 1, 1, 0)", [rig.work.to_str()])
        .unwrap();
    for (entry, seq) in entries.iter().zip(1..) {
        let ((kind, fields), body) = (entry.as_object().unwrap().iter().next().unwrap(), entry.to_string());
        let row =
            rusqlite::params![seq, kind, fields["call"].as_str(), crc32fast::hash(body.as_bytes()), body];
        database
            .execute("INSERT INTO entries VALUES (?1, 's', ?1, 'orchestrator', 1, ?2, ?3, ?4, ?5)", row)
            .unwrap();
    }
    drop(database);

    assert_eq!(rig.listing(&["usage"])[0]["input_tokens"], 700);
    assert!(!rig.run(&["sessions", "show", "s"]).out.contains("damaged"));
    rig.start(&["resume", "s", "--budget-tokens", "700"]).finish(3);
    rig.run(&["resume", "s", "--budget-tokens", "1k"]);
    let last = rig.last();
    assert_eq!(
        (last.system.as_str(), &last.results[..], &last.history()[3]["tool_call_id"]),
        ("The old prompt.", &["old".to_owned()][..], &json!("call_0"))
    );
}
