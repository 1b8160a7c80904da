//! The knowledge base.

use std::os::unix::fs::symlink;

use crate::support::*;

fn found(rig: &Rig, query: &[&str]) -> Vec<String> {
    let notes = rig.listing(&[&["knowledge", "search"], query].concat());
    notes.iter().map(|note| note["slug"].as_str().unwrap().to_owned()).collect()
}

fn findings(rig: &Rig) -> Vec<String> {
    let out = rig.start(&["knowledge", "lint", "--json"]).finish(1).out;
    let line = |finding: &Value| {
        format!("{} {}", finding["kind"].as_str().unwrap(), finding["path"].as_str().unwrap())
    };
    serde_json::from_str::<Vec<Value>>(&out).unwrap().iter().map(line).collect()
}

#[test]
fn the_eight_tools_keep_notes_with_an_index_and_a_log() {
    let save = |title: &str| {
        call(
            "save_knowledge",
            json!({"title": title, "content": "High water. See [[Moon]].", "tags": ["sea"], "sources": ["https://example.org/t"]}),
        )
    };
    let rig = Rig::new(steps([
        save("Spring Tides"),
        save("spring  TIDES"),
        call("link_knowledge", json!({"from": "Spring Tides", "to": "Moon"})),
        save("Index"),
        call("link_knowledge", json!({"from": "index", "to": "spring-tides"})),
        call("update_knowledge", json!({"name": "Index", "status": "Archived", "tags": ["-sea", "old"]})),
        call("recall_knowledge", json!({"name": "knowledge/spring-tides.md"})),
        call("search_knowledge", json!({"query": "waters", "tags": ["SEA"]})),
        call("cite_knowledge", json!({"name": "[[Spring Tides]]"})),
        call("list_knowledge", json!({})),
        call("lint_knowledge", json!({})),
    ]));
    let expected = [
        "only if the user agrees): [[Moon]]",
        "exists",
        "no link was made",
        "index-note.md",
        "Added [[spring-tides|Spring Tides]]",
        "Updated",
        "Backlinks: Index",
        "High water",
        "[1] Spring Tides (spring-tides.md), source: https://example.org/t, accessed",
        "1 note,",
        "2 findings",
    ];
    rig.results().iter().zip(expected).for_each(|(result, words)| has(result, &[words]));
    has(
        &rig.read("knowledge/index-note.md"),
        &[
            "tags:\n  - \"old\"\ncreated",
            "status: \"archived\"\nsources:\n  - url: \"https",
            "## Related\n\n- [[",
        ],
    );
    has(
        &rig.read("knowledge/index.md"),
        &["# Knowledge Index\n\n- [[Index]] - High water", "\n- [[Spring Tides]] - "],
    );
    let log = rig.read("knowledge/log.md");
    let actions: Vec<&str> = log.lines().filter_map(|line| Some(line.split_once("] ")?.1)).collect();
    assert_eq!(actions, ["save | Spring Tides", "save | Index", "link | Index", "update | Index"]);

    rig.run(&["undo", "s", "--yes"]);
    assert!(
        !rig.work.join("knowledge/index.md").exists() && !rig.work.join("knowledge/spring-tides.md").exists()
    );
}

#[test]
fn a_vault_is_read_as_obsidian_reads_it_and_left_alone() {
    let rig = Rig::new(steps([]));
    let links = "[[cafe\u{301} NOIR#Head|x]] [[Deep/Note]] [[kaffee^b]] [[C#]] ![[pic.PNG]] [[raw/source]] [t](a/Titled.md) [[By Title]]\n\
                 `[[code]]`\n\n| [[same\\|x]] | [[Missing]] |\n|---|---|\n";
    for (path, text) in [
        ("index.md", "# My index\n\n[[Home]]"),
        ("Home.md", links),
        ("Café Noir.md", "---\naliases: Kaffee\n---\n"),
        ("a/deep/note.MD", "[[../Titled]]"),
        ("a/Titled.md", "---\ntitle: By Title\n---\n"),
        ("cs.md", "# C#\n"),
        ("a/same.md", ""),
        ("b/same.md", ""),
        ("alone.md", "[[#self]]"),
        ("img/pic.png", ""),
        ("raw/source.md", "[[nothing]]"),
        (".trash/old.md", "[[nothing]]"),
    ] {
        rig.write(&format!("knowledge/{path}"), text);
    }
    assert_eq!(
        findings(&rig),
        ["dangling knowledge/Home.md", "ambiguous knowledge/Home.md", "orphan knowledge/alone.md"]
    );
    has(&rig.run(&["knowledge", "read", "by", "title"]).out, &["Backlinks: home, note"]);
    has(&rig.start(&["knowledge", "link", "same", "home"]).finish(1).err, &["a/same.md, b/same.md"]);
    assert!(!rig.work.join("knowledge/log.md").exists());

    rig.run(&["knowledge", "create", "New"]);
    rig.start(&["knowledge", "lint", "--fix"]).finish(1);
    assert_eq!(rig.read("knowledge/index.md"), "# My index\n\n[[Home]]");
    let mine = "# Knowledge Index\n\n- [[Home]] - start here\n";
    rig.write("knowledge/index.md", mine);
    has(
        &rig.run(&["knowledge", "create", "C++", "--content", "---\ntags: q\n---\nText"]).err,
        &["edited by hand"],
    );
    assert_eq!(
        (rig.read("knowledge/index.md").as_str(), rig.read("knowledge/cpp.md").matches("---").count()),
        (mine, 2)
    );
    rig.start(&["knowledge", "read", "C"]).finish(1);
}

#[test]
fn the_starter_is_clean_and_a_stale_index_and_twins_are_findings() {
    let rig = Rig::new(steps([]));
    rig.run(&["knowledge", "lint", "--dir", concat!(env!("CARGO_MANIFEST_DIR"), "/knowledge")]);
    rig.run(&["knowledge", "create", "One", "--content", "[[two]]"]);
    rig.write("knowledge/two.md", "");
    assert_eq!(findings(&rig), ["stale_index knowledge/index.md"]);
    rig.run(&["knowledge", "lint", "--fix"]);
    rig.write("knowledge/notes/one.md", "PREFERRED [[two]]");
    has(&rig.run(&["knowledge", "read", "one"]).out, &["PREFERRED"]);
    has(&findings(&rig).concat(), &["twin"]);
}

#[test]
fn search_is_ranked_and_follows_outside_edits_and_a_damaged_cache() {
    let rig = Rig::new(steps([]));
    rig.write(
        "knowledge/body.md",
        "---\ntitle: Other\n---\nIntro.\n\nShe runs by the café, AND \"NEAR\" it.",
    );
    rig.write("knowledge/tagged.md", "---\ntitle: Shoes\ntags: running\n---\nIntro.");
    rig.write("knowledge/titled.md", "---\ntitle: Running\n---\nIntro.");
    rig.write("knowledge/old.md", "---\nstatus: archived\n---\nrun");
    rig.write("knowledge/kanji.md", "二つの粒子の相関をRustで調べる");
    assert_eq!(found(&rig, &["run"]), ["titled", "tagged", "body"]);
    assert_eq!(found(&rig, &["run", "--include-archived"]).len(), 4);
    for query in ["CAFE", "caf", "AND (near* \"", "cafe nowhere", "\"she runs\""] {
        assert_eq!(found(&rig, &[query]), ["body"], "{query}");
    }
    for query in ["粒子", "相", "rust", "粒子について"] {
        assert_eq!(found(&rig, &[query]), ["kanji"], "{query}");
    }
    assert_eq!(rig.listing(&["knowledge", "search", "粒子"])[0]["snippet"], "二つの粒子の相関をRustで調べる");
    assert!(found(&rig, &["子粒"]).is_empty() && found(&rig, &["***"]).is_empty());

    rig.write("knowledge/titled.md", "---\ntitle: Jumping\n---\nIntro.");
    std::fs::rename(rig.work.join("knowledge/tagged.md"), rig.work.join("knowledge/moved.md")).unwrap();
    assert_eq!(found(&rig, &["run"]), ["moved", "body"]);
    std::fs::read_dir(rig.home.join("cache"))
        .unwrap()
        .for_each(|file| std::fs::write(file.unwrap().path(), "rubbish ".repeat(999)).unwrap());
    assert_eq!(found(&rig, &["jump"]), ["titled"]);
}

#[test]
fn an_update_changes_only_its_own_bytes() {
    let update = |name: &str| {
        call(
            "update_knowledge",
            json!({"name": name, "append_text": "Né", "tags": ["new", "OLD"], "confidence": "low"}),
        )
    };
    let rig = Rig::new(steps([update("wide"), update("bare")]));
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    rig.write(
        "knowledge/wide.md",
        utf16("\u{feff}---\r\n# mine\r\nTags: [old]  # why\r\nv: 1.10\r\n---\r\nText  \r\n"),
    );
    rig.write("knowledge/bare.md", "café au lait");
    rig.results();
    let read = |name: &str| std::fs::read(rig.work.join("knowledge").join(name)).unwrap();
    let wide = "\u{feff}---\r\n# mine\r\nTags: [old, \"new\"]  # why\r\nv: 1.10\r\nconfidence: \"low\"\r\n---\r\nText  \r\n\r\nNé\r\n";
    assert_eq!(read("wide.md"), utf16(wide));
    assert_eq!(
        read("bare.md"),
        "---\nconfidence: \"low\"\ntags:\n  - \"new\"\n  - \"OLD\"\n---\ncafé au lait\n\nNé\n".as_bytes()
    );

    let name = json!({"name": "bare"});
    rig.script(steps([
        call("recall_knowledge", name),
        exec("echo mine >> knowledge/bare.md"),
        call("update_knowledge", json!({"name": "bare", "content": "x"})),
    ]));
    rig.run(&["run", "go"]);
    has(&rig.last().results[2], &["changed since you read it"]);
}

#[test]
fn racing_processes_lose_no_change() {
    let rig = Rig::new(steps([]));
    (0..8).for_each(|n| rig.write(&format!("knowledge/n{n}.md"), ""));
    rig.write("knowledge/hub.md", "");
    let racers: Vec<Running> =
        (0..8).map(|n| rig.start(&["knowledge", "link", "hub", &format!("n{n}")])).collect();
    racers.into_iter().for_each(|racer| drop(racer.finish(0)));
    assert_eq!(
        (
            rig.read("knowledge/hub.md").matches("- [[").count(),
            rig.read("knowledge/log.md").matches("link |").count()
        ),
        (8, 8)
    );
    rig.run(&["knowledge", "lint"]);
}

#[test]
fn a_change_whose_result_was_lost_is_not_made_again() {
    let rig = Rig::new(steps([call("update_knowledge", json!({"name": "a", "append_text": "ONCE"}))]));
    rig.write("knowledge/a.md", "");
    rig.results();
    let forget = "DELETE FROM entries WHERE seq > (SELECT seq FROM entries WHERE kind = 'intent'); UPDATE sessions SET status = 'running'";
    rig.database().execute_batch(forget).unwrap();
    rig.run(&["resume", "s"]);
    assert_eq!(
        (rig.read("knowledge/a.md").as_str(), rig.read("knowledge/log.md").matches("update").count()),
        ("ONCE\n", 1)
    );
    has(&rig.last().results[0], &["Updated"]);
}

#[test]
fn only_the_user_can_open_a_folder_outside_the_workspace() {
    let save = call("save_knowledge", json!({"title": "T", "content": "c"}));
    let rig = Rig::new(steps([
        save,
        call("write_file", json!({"path": "../vault/x.md", "content": ""})),
        call("search_knowledge", json!({"query": "private"})),
    ]));
    rig.write("../vault/keep.txt", "");
    rig.write("../diary.md", "private");
    symlink("../diary.md", rig.root.join("vault/link.md")).unwrap();
    symlink("../vault", rig.work.join("knowledge")).unwrap();
    rig.write("config.json", r#"{"knowledge_dir": "../vault"}"#);
    has(&rig.run(&["run", "go"]).err, &["\"knowledge_dir\" is ignored"]);
    has(&rig.last().results[0], &["leads out of the workspace"]);

    rig.run(&["trust"]);
    rig.results()
        .iter()
        .zip(["Saved", "outside the workspace", "No note matches"])
        .for_each(|(result, words)| has(result, &[words]));
    assert!(rig.root.join("vault/t.md").exists());
}

#[test]
fn a_part_of_a_word_is_found_and_an_index_that_is_only_outdated_is_kept_up() {
    let rig = Rig::new(steps([]));
    rig.write("knowledge/index.md", "# Knowledge Index\n\n- [[a]] - Old words\n- [[b]] - See [[a]]\n");
    let index = std::fs::File::open(rig.work.join("knowledge/index.md")).unwrap();
    index.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    rig.write("knowledge/a.md", "---\nsummary: New words\n---\nWe use PostgreSQL.");
    rig.write("knowledge/b.md", "---\nsummary: See [[a]]\n---\n");
    assert_eq!(rig.listing(&["knowledge", "search", "sql"])[0]["slug"], "a");
    rig.run(&["knowledge", "create", "C"]);
    has(&rig.read("knowledge/index.md"), &["New words", "[[C]]"]);
}

#[test]
fn a_note_that_is_not_unicode_is_named_and_never_rewritten() {
    let rig = Rig::new(steps([
        call("recall_knowledge", json!({"name": "prices"})),
        call("update_knowledge", json!({"name": "prices", "append_text": "£6"})),
        call("search_knowledge", json!({"query": "tea"})),
        call("list_knowledge", json!({})),
    ]));
    let bytes = b"# Prices\ntea \xa35\n";
    rig.write("knowledge/prices.md", bytes);
    for result in rig.results() {
        has(&result, &["prices.md", "not UTF-8 (line 2 has the byte 0xA3)"]);
    }
    assert_eq!(std::fs::read(rig.work.join("knowledge/prices.md")).unwrap(), bytes);
}

#[test]
fn an_excerpt_keeps_the_values_of_exponents_and_fractions() {
    let rig = Rig::new(steps([]));
    rig.write("knowledge/pumps.md", "# Pumps\n\nOne moves 10⁶ J in 1½ hours, and heats 74 m².\n");
    has(&rig.run(&["knowledge", "search", "moves"]).out, &["10^6 J in 1 1⁄2 hours"]);
    for query in ["10⁶", "10^6", "m2", "m²"] {
        assert_eq!(found(&rig, &[query]), ["pumps"], "{query}");
    }
    assert!(found(&rig, &["106"]).is_empty());
}
