//! The tasks of `benches/behaviour.py` must be fit to judge a model.

#[test]
#[ignore = "runs each of the tasks twice"]
fn each_task_passes_with_its_solution_and_fails_with_a_mere_claim() {
    let output = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/behaviour.py"))
        .args(["--self-test", "--binary", env!("CARGO_BIN_EXE_hakase")])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("30 of 30"), "{printed}");
}
