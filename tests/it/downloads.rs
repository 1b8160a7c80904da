//! `download_file`.

use crate::support::*;

fn download(url: &str, name: &str) -> Answer {
    call("download_file", json!({"url": url, "filename": name}))
}

fn files(rig: &Rig) -> Vec<String> {
    let entries = std::fs::read_dir(rig.work.join("downloads")).into_iter().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_file_gets_a_safe_free_name_and_can_be_undone() {
    let rig = Rig::browsing(json!({}));
    rig.write("downloads/a b.tar.gz", "mine");
    rig.serve(
        "/named",
        http(200, "x")
            .header("content-disposition", "attachment; filename=a; filename*=UTF-8''..%2F%C3%BC.csv"),
    );
    let (archive, paper) =
        (rig.page("/a%20b.tar.gz", "application/gzip", "theirs"), rig.page("/", "application/pdf", "p"));
    rig.script(steps([together([
        download(&archive, ""),
        download(&rig.at("/named"), ""),
        download(&paper, ""),
        download(&paper, "../.env"),
    ])]));
    has(&rig.results()[0], &["Saved downloads/a b-2.tar.gz (6 bytes, application/gzip)"]);
    assert_eq!(files(&rig), ["a b-2.tar.gz", "a b.tar.gz", "download.pdf", "env", "ü.csv"]);
    assert_eq!(rig.read("downloads/a b.tar.gz") + &rig.read("downloads/a b-2.tar.gz"), "minetheirs");
    rig.run(&["undo", "s", "--yes"]);
    assert_eq!(files(&rig), ["a b.tar.gz"]);
}

#[test]
fn a_download_that_fails_leaves_nothing() {
    let rig = Rig::browsing(json!({"max_download_mb": 1, "timeout_seconds": 1}));
    rig.serve("/mute", Answer::Mute);
    let urls = [rig.page("/big", "a/b", vec![0; (1 << 20) + 1]), rig.at("/mute"), rig.at("/missing")];
    rig.script(steps([together(urls.map(|url| download(&url, "")))]));
    for (result, cause) in
        rig.results().iter().zip(["larger than 1 MiB (web.max_download_mb)", "timed out", "404"])
    {
        has(result, &[cause, "nothing was saved"]);
    }
    assert_eq!(files(&rig), [""; 0]);
}

#[test]
fn a_download_shows_progress_and_a_kill_leaves_no_half_file() {
    let rig = Rig::browsing(json!({}));
    rig.serve("/file.txt", Answer::KeepAlives);
    rig.script(steps([download(&rig.at("/file.txt"), "")]));
    let running = rig.start(&["run", "go", "--session", "s", "--json"]);
    wait_for("progress", || running.printed().out.contains("downloading file.txt: "));
    running.kill();
    assert_eq!(files(&rig), [""; 0]);

    rig.page("/file.txt", "text/plain", "whole");
    rig.run(&["resume", "s"]);
    assert_eq!(
        (files(&rig), rig.read("downloads/file.txt")),
        (vec!["file.txt".to_owned()], "whole".to_owned())
    );
}

#[test]
fn a_link_cannot_lead_a_download_out_of_the_workspace() {
    let rig = Rig::browsing(json!({}));
    std::os::unix::fs::symlink(&rig.root, rig.work.join("downloads")).unwrap();
    rig.script(steps([download(&rig.page("/out.txt", "text/plain", "x"), "")]));
    has(&rig.results()[0], &["outside"]);
    assert!(!rig.root.join("out.txt").exists());
}
