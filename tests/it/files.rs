//! The file tools.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

fn read(path: &str) -> Answer {
    call("read_file", json!({"path": path}))
}

fn overwrite(path: &str, content: &str) -> Answer {
    call("write_file", json!({"path": path, "content": content, "overwrite": true}))
}

fn patch(path: &str, old: &str, new: &str) -> Answer {
    call("patch", json!({"path": path, "old_string": old, "new_string": new}))
}

#[test]
fn reading_pages_lists_and_names_what_it_cannot_show() {
    let page = call("read_file", json!({"path": "long.txt", "offset": 2999, "limit": 1}));
    let rig = Rig::new(steps([
        exec("mkfifo pipe"),
        together([
            read("long.txt"),
            page,
            read("."),
            read("d/image.png"),
            read("lnog.txt"),
            read("pipe"),
            read("wide"),
        ]),
    ]));
    rig.write("long.txt", (1..=3000).map(|n| format!("l{n}\n")).collect::<String>());
    rig.write("d/image.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
    rig.write("wide", "世".repeat(100_000));
    let results = rig.results();
    has(&results[1], &["2000\tl2000\n[1000 more lines", "offset=2001"]);
    has(&results[2], &["2999\tl2999\n[1 more line of"]);
    has(&results[3], &["d/\nlong.txt"]);
    has(&results[4], &["binary file"]);
    has(&results[5], &["did you mean \"long.txt\"?"]);
    has(&results[6], &["not a regular file"]);
    assert!(results[7].contains("is cut here") && results[7].chars().count() <= 32_000);
}

#[test]
fn edits_keep_mark_line_ends_mode_and_links() {
    let rig =
        Rig::new(steps([patch("link", "one\ntwo", "1\n2"), read("b.txt"), overwrite("b.txt", "x\ny\n")]));
    rig.write("a.txt", "\u{feff}one\r\ntwo\r\nend");
    rig.write("b.txt", "\u{feff}old\r\n");
    fs::set_permissions(rig.work.join("a.txt"), Permissions::from_mode(0o751)).unwrap();
    symlink("a.txt", rig.work.join("link")).unwrap();
    rig.results();
    assert_eq!(
        (rig.read("a.txt").as_str(), rig.read("b.txt").as_str()),
        ("\u{feff}1\r\n2\r\nend", "\u{feff}x\r\ny\r\n")
    );
    assert_eq!(fs::metadata(rig.work.join("a.txt")).unwrap().permissions().mode() & 0o777, 0o751);
    assert!(rig.work.join("link").is_symlink());
}

#[test]
fn an_overwrite_is_refused_until_the_changed_file_is_read_again() {
    let rig = Rig::new(steps([
        read("a"),
        exec("echo theirs >> a"),
        together([patch("a", "first", "1st"), call("read_file", json!({"path": "a", "limit": 1}))]),
        overwrite("a", "mine"),
        call("write_file", json!({"path": "b", "content": "x"})),
        together([read("a"), overwrite("a", "mine"), overwrite("a", "mine again")]),
    ]));
    rig.write("a", "first\n");
    rig.write("b", "kept");
    let results = rig.results();
    has(&results[4], &["has changed since you read it"]);
    has(&results[5], &["already exists"]);
    has(&results[6], &["1st", "theirs"]);
    assert_eq!((rig.read("a").as_str(), rig.read("b").as_str()), ("mine again", "kept"));
}

#[test]
fn searching_honours_gitignore_globs_and_limits() {
    let search = |arguments| call("search_files", arguments);
    let rig = Rig::new(steps([together([
        search(json!({"pattern": "ne+dle$"})),
        search(json!({"pattern": "needle", "include": ["*.rs"], "output_mode": "count"})),
        search(json!({"pattern": "hay", "path": "src"})),
        search(json!({"pattern": "("})),
    ])]));
    fs::write(rig.root.join(".gitignore"), "*").unwrap();
    rig.write(".gitignore", "build/\n/src/generated\n");
    rig.write("src/generated", "hay");
    rig.write("src/hay.txt", "hay\n".repeat(500));
    rig.write("build/x.rs", "needle");
    rig.write("notes.md", "one\r\nneedle\r\n");
    rig.write("src/a.rs", "needle\nneedle!\n");
    let results = rig.results();
    assert_eq!(results[0], "notes.md:2:needle\nsrc/a.rs:1:needle\n");
    assert_eq!(results[1], "src/a.rs:2\n");
    has(&results[3], &["not a valid regular expression"]);

    let hay = &results[2];
    assert!(hay.starts_with("src/hay.txt:1:"), "{hay}");
    assert!(hay.lines().count() == 101 && hay.contains("truncated"), "{hay}");
}

#[test]
fn file_tools_stay_inside_the_roots() {
    let rig = Rig::new(steps([together([
        read("out/secret"),
        read("private/secret"),
        call("search_files", json!({"pattern": "HID"})),
        overwrite("out/new", "x"),
        overwrite("../library/book", "x"),
        read("../library/book"),
    ])]));
    rig.configure(json!({"sandbox": {"read_roots": ["~/library"], "deny_roots": ["private"]}}));
    ["../outside/secret", "private/secret"].into_iter().for_each(|path| rig.write(path, "HIDDEN"));
    rig.write("../library/book", "open");
    symlink("../outside", rig.work.join("out")).unwrap();
    let results = rig.results();
    assert!(!results.concat().contains("HIDDEN") && !rig.root.join("outside/new").exists());
    has(&results[0], &["sandbox.read_roots"]);
    assert_eq!(results[5], "1\topen\n");
}

const PRICES_IN_1252: &[u8] = b"item,price\r\ntea,\xa35\r\n";
/// "int total; // 库存".
const SOURCE_IN_GBK: &[u8] = b"int total; // \xbf\xe2\xb4\xe6\n";

fn bytes_of(rig: &Rig, path: &str) -> Vec<u8> {
    fs::read(rig.work.join(path)).unwrap()
}

fn patch_as(encoding: &str, path: &str, old: &str, new: &str) -> Answer {
    call("patch", json!({"path": path, "old_string": old, "new_string": new, "encoding": encoding}))
}

fn write_as(encoding: &str, path: &str, content: &str) -> Answer {
    call("write_file", json!({"path": path, "content": content, "overwrite": true, "encoding": encoding}))
}

fn read_as(encoding: &str, path: &str) -> Answer {
    call("read_file", json!({"path": path, "encoding": encoding}))
}

fn find(pattern: &str) -> Answer {
    call("search_files", json!({"pattern": pattern}))
}

#[test]
fn a_file_that_is_not_unicode_is_named_and_left_alone() {
    let rig = Rig::new(steps([read("p.csv"), patch("p.csv", "tea", "milk"), overwrite("p.csv", "£6\n")]));
    rig.write("p.csv", PRICES_IN_1252);
    for result in rig.results() {
        has(&result, &["p.csv is not UTF-8 (line 2 has the byte 0xA3)", "argument encoding"]);
    }
    assert_eq!(bytes_of(&rig, "p.csv"), PRICES_IN_1252);
}

#[test]
fn a_nul_is_named_with_its_line_and_an_encoding_reads_past_it() {
    let rig = Rig::new(steps([read("log"), read_as("utf-8", "log"), read_as("utf-16le", "wide")]));
    rig.write("log", "one\ntwo\0three\n");
    rig.write("wide", b"h\0\xe9\0");
    let results = rig.results();
    has(&results[0], &["line 2 has a NUL byte"]);
    has(&results[1], &["three"]);
    assert_eq!(results[2], "1\thé\n");
}

#[test]
fn a_file_is_read_and_edited_exactly_in_the_encoding_that_is_named() {
    let rig = Rig::new(steps([
        read_as("GBK", "a.c"),
        read_as("cp1252", "p.csv"),
        patch_as("gbk", "a.c", "total", "总"),
        write_as("windows-1252", "p.csv", "café,€5\n"),
        write_as("shift_jis", "new.txt", "表\n"),
    ]));
    rig.write("a.c", SOURCE_IN_GBK);
    rig.write("p.csv", PRICES_IN_1252);
    assert_eq!(rig.results()[..2], ["1\tint total; // 库存\n", "1\titem,price\n2\ttea,£5\n"]);
    assert_eq!(bytes_of(&rig, "a.c"), b"int \xd7\xdc; // \xbf\xe2\xb4\xe6\n");
    assert_eq!(bytes_of(&rig, "p.csv"), b"caf\xe9,\x805\r\n");
    assert_eq!(bytes_of(&rig, "new.txt"), b"\x95\x5c\n");
}

#[test]
fn a_wrong_label_or_a_character_that_the_encoding_lacks_changes_nothing() {
    let rig = Rig::new(steps([
        read_as("windows-1252", "p.csv"),
        patch_as("klingon", "p.csv", "tea", "x"),
        patch_as("gbk", "p.csv", "tea", "x"),
        patch_as("windows-1252", "p.csv", "tea", "茶"),
        write_as("windows-1252", "p.csv", "茶"),
    ]));
    rig.write("p.csv", PRICES_IN_1252);
    let results = rig.results();
    has(&results[1], &["\"klingon\" is no known encoding"]);
    has(&results[2], &["is not GBK (line 2"]);
    results[3..].iter().for_each(|result| has(result, &["windows-1252 cannot hold the character '茶'"]));
    assert_eq!(bytes_of(&rig, "p.csv"), PRICES_IN_1252);
}

#[test]
fn naming_utf8_converts_a_file() {
    let rig = Rig::new(steps([read_as("windows-1252", "p.csv"), write_as("utf-8", "p.csv", "茶,£5\n")]));
    rig.write("p.csv", PRICES_IN_1252);
    rig.results();
    assert_eq!(rig.read("p.csv"), "茶,£5\n");
}

#[test]
fn an_attachment_that_is_not_unicode_is_refused() {
    let rig = Rig::new(steps([]));
    rig.write("p.csv", PRICES_IN_1252);
    let printed = rig.start(&["run", "go", "--attach", "p.csv"]).finish(2);
    has(&printed.err, &["p.csv", "not UTF-8 (line 2 has the byte 0xA3)", "iconv"]);
}

#[test]
fn search_finds_ascii_text_in_legacy_files_and_any_text_in_utf16() {
    let rig = Rig::new(steps([find("int total"), find("tea,.5"), find("wïde"), find("库存")]));
    rig.write("a.c", SOURCE_IN_GBK);
    rig.write("p.csv", PRICES_IN_1252);
    rig.write("w.txt", "\u{feff}wïde".encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    let results = rig.results();
    has(&results[0], &["a.c:1:int total;", "not UTF-8", "a.c (line 1 has the byte 0xBF)"]);
    has(&results[1], &["p.csv:2:tea,"]);
    has(&results[2], &["w.txt:1:wïde"]);
    has(&results[3], &["some text was not searched", "only the ASCII text was searched: a.c"]);
}

#[test]
fn a_search_without_hits_names_what_it_did_not_look_at() {
    let inside = call("search_files", json!({"pattern": "needle", "path": "build"}));
    let rig = Rig::new(steps([find("needle"), inside]));
    rig.configure(json!({"sandbox": {"deny_roots": ["private"]}}));
    rig.write(".gitignore", "build/\n");
    for path in ["build/a", "private/a", "../outside"] {
        rig.write(path, "needle");
    }
    rig.write(".env", "API_TOKEN=needle-0123456789");
    rig.write("log", "a\n\0needle");
    symlink("../outside", rig.work.join("link")).unwrap();
    let results = rig.results();
    assert!(!results[0].contains("No matches"), "{}", results[0]);
    has(&results[0], &["ignored, so not searched: build; give one as path", "secret, so not searched: .env"]);
    has(&results[0], &["sandbox, so not searched: private", "not followed: link", "log (line 2 has a NUL"]);
    assert_eq!(results[1], "build/a:1:needle\n");
}

#[test]
fn a_search_does_not_reveal_whether_a_secret_file_matches() {
    let rig = Rig::new(steps([find("TOKEN=right"), find("TOKEN=wrong")]));
    rig.write(".env", "API_TOKEN=right-0123456789");
    let results = rig.results();
    assert_eq!(results[0], results[1]);
}

#[test]
fn no_matches_is_said_only_where_everything_was_searched() {
    let rig = Rig::new(steps([
        find("needle"),
        call("search_files", json!({"pattern": "hay", "include": ["*.c"]})),
    ]));
    rig.write(".hidden/a.txt", "hay");
    assert_eq!(rig.results(), ["No matches.\n", "No file was searched, since none fits include.\n"]);
}

#[test]
fn a_hit_in_a_long_line_is_shown() {
    let rig = Rig::new(steps([find("ne+dle")]));
    rig.write("min.js", format!("{}before needle after{}", "é".repeat(90_000), "x".repeat(5000)));
    let result = rig.results().remove(0);
    has(&result, &["min.js:1:…é", "before needle after", "x…"]);
    assert!(result.chars().count() < 420);
}

#[test]
fn a_file_that_was_never_read_is_replaced_only_if_it_holds_nothing_of_the_users() {
    let rig = Rig::new(steps([
        overwrite("mine", "x"),
        exec("echo draft > made"),
        overwrite("made", "x"),
        overwrite("empty", "x"),
    ]));
    rig.write("mine", "my work");
    rig.write("empty", "");
    has(&rig.results()[0], &["have not read it"]);
    assert_eq!(["mine", "made", "empty"].map(|name| rig.read(name)), ["my work", "x", "x"]);
}

#[test]
fn a_patch_whose_result_would_be_too_large_is_refused() {
    let all = json!({"path": "a", "old_string": "x", "new_string": "y".repeat(1_000), "replace_all": true});
    let rig = Rig::new(steps([call("patch", all)]));
    rig.write("a", "x\n".repeat(100_000));
    has(&rig.results()[0], &["would grow past 64"]);
    assert_eq!(rig.read("a").len(), 200_000);
}

#[test]
fn a_hard_link_to_a_secret_file_is_as_closed_as_that_file() {
    let rig = Rig::new(steps([read("sub/notes")]));
    rig.write(".env", "API_TOKEN=made-up-0123456789\nPORT=3000\n");
    rig.sh("mkdir sub && ln .env sub/notes");
    assert!(!rig.results()[0].contains("PORT"));
}

#[test]
fn a_named_pipe_in_the_place_of_an_ignore_file_hangs_nothing() {
    let rig = Rig::new(steps([exec("echo needle > a"), call("search_files", json!({"pattern": "needle"}))]))
        .with_repository();
    rig.sh(
        "rm -f .git/info/exclude; mkdir -p sub .git/info; mkfifo .gitignore sub/.ignore .git/info/exclude",
    );
    has(&rig.results()[1], &["needle"]);

    rig.sh("rm .gitignore .git/info/exclude");
    rig.script(steps([call("search_files", json!({"pattern": "absent"}))]));
    rig.run(&["run", "go"]);
    has(&rig.last().results[0], &["not searched", "sub"]);
}
