use fastrand::Rng;

use super::*;
use crate::documents::apply;

const PIECES: &[&str] = &[
    "a", "Zoë", "量子", "😀", " ", "  ", "\t", "\n", "\n  ", ":", ": ", "#", " # ", "-", "- ", "---", "\"",
    "'", "\\", "[", "]", "[[", "{", "}", ",", "|", ">", "&", "*", "!", "%", "tags", "no", "1.10", "\u{a0}",
    "\u{85}", "\u{2028}", "：",
];

fn noise(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

fn text(item: &str) -> Value {
    Value::Text(item.to_owned())
}

fn words(value: Value) -> Vec<Value> {
    value.words().into_iter().map(Value::Text).collect()
}

#[test]
fn a_text_is_read_as_its_author_meant_it() {
    for (written, meant) in [
        ("d: Makes charts. Use when: asked", "Makes charts. Use when: asked"),
        ("D :\tno", "no"),
        ("d:1.10", "1.10"),
        ("d: Fixes issue #12 in C# # a comment", "Fixes issue #12 in C#"),
        ("d: \"a: \\\"b\\\" # c\" # a comment", "a: \"b\" # c"),
        ("d: 'it''s'", "it's"),
        ("d: 'it's'", "it's"),
        ("d: \"C:\\dir\"", "C:\\dir"),
        ("d: \"Quoted\" and more", "\"Quoted\" and more"),
        ("d: [WIP] draft", "[WIP] draft"),
        ("d: [file]", "[file]"),
        ("d: *bold* `code` @you", "*bold* `code` @you"),
        ("d: >-\n  one\n  two: 2\n\n  three\n# comment", "one two: 2\nthree"),
        ("d: |\n\t# one\n\t---\n\t- two", "# one\n---\n- two"),
        ("d:\n  Use when: asked\n  twice", "Use when: asked twice"),
        ("d:\n  \"one\n  two\"", "one two"),
        ("d: one\ntwo, see\nhttps://example.com", "one two, see https://example.com"),
        ("d: one\n  Trigger: two", "one Trigger: two"),
        ("x: [broken\n d: stray", "stray"),
        ("d: first\nd: second", "second"),
        ("d: ~", ""),
    ] {
        let file = format!("\n--- \n{written}\nz: 1\n---\t\nbody");
        let matter = FrontMatter::of(&file);
        assert_eq!(
            (matter.text("d").as_str(), matter.text("z").as_str(), matter.body()),
            (meant, "1", "body"),
            "{written}"
        );
    }
}

#[test]
fn a_list_may_be_written_in_any_way() {
    for written in [
        "t: [a, \"b\"]",
        "t: a, b",
        "t: a b",
        "t:\n- a\n- b",
        "t: # c\n  - a # c\n\n  # c\n   - 'b'",
        "t: [\n a,\n b,\n]",
    ] {
        assert_eq!(FrontMatter::of_yaml(written).get("t").words(), ["a", "b"], "{written}");
    }
    for written in ["t: #a #b", "t: [#a, #b]", "t:\n  - #a\n  - #b"] {
        assert_eq!(FrontMatter::of_yaml(written).get("t").words(), ["#a", "#b"], "{written}");
    }
    let nested = FrontMatter::of_yaml(
        "m:\n  other: a: b\n  hermes:\n    requires_toolsets: [web]\ns:\n  - url: x\n    n: 1\n  - y",
    );
    assert_eq!(nested.get("m").get("hermes").get("requires-toolsets").words(), ["web"]);
    assert_eq!(
        nested.get("s").items().iter().map(|item| item.get("url").text()).collect::<Vec<_>>(),
        ["x", ""]
    );
    assert_eq!(text("Bash(git add:*, ls) Read,Grep").words(), ["Bash(git add:*, ls)", "Read", "Grep"]);
}

#[test]
fn dashes_around_prose_are_no_front_matter() {
    for file in
        ["---\nJust a thought.\n---\nMore.", "---\n# Title\n\n---\n", "Text\n---\na: b\n---\n", "---\n"]
    {
        let matter = FrontMatter::of(file);
        assert!(matter.source().is_none() && matter.body() == file && !matter.is_unclosed, "{file}");
    }
    assert!(FrontMatter::of("---\na: b\nbody").is_unclosed);
    assert_eq!(FrontMatter::of("---\na: b\n---").body(), "");
}

#[test]
fn an_edit_keeps_the_style_and_the_comments() {
    for (before, after) in [
        ("t: [a,  old] # c\ns: 'x' # d\n", "t: [a, \"n\"] # c\ns: 'new' # d\n"),
        ("t: [ a ] # c\ns:x\n", "t: [ a, \"n\" ] # c\ns: new\n"),
        ("s: # d\nt:\n- old\n# c\n- a # e\n", "s: new # d\nt:\n# c\n- a # e\n- \"n\"\n"),
        ("t:\n    - a\n", "t:\n    - a\n    - \"n\"\ns: \"new\"\n"),
        ("s: >\n  long\n# c\n", "s: new\n# c\nt:\n  - \"n\"\n"),
    ] {
        let file = format!("---\n{before}---\nbody");
        let matter = FrontMatter::of(&file);
        let mut edits = vec![matter.set("s", "new")];
        edits.extend(matter.edit_list("t", words, &[text("n")], |item| item.text() == "old"));
        assert_eq!(apply(&file, &matter.finish_edits(edits)), format!("---\n{after}---\nbody"));
    }
}

#[test]
fn any_text_that_we_write_is_valid_yaml_and_reads_back() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let one = noise(&mut rng, 8);
        let item = noise(&mut rng, 8) + "x";
        let body = noise(&mut rng, 8);
        let file = format!("---\na: {}\n{}---\n{body}", quote(&one), list_lines("b", &[text(&item)]));
        let matter = FrontMatter::of(&file);
        let strict = parse_strictly(matter.source().unwrap()).unwrap();
        assert_eq!(
            (strict.get("a"), strict.get("b")),
            (text(&one), Value::List(vec![text(&item)])),
            "{file:?}"
        );
        assert_eq!(
            (matter.get("a"), matter.get("b"), matter.body()),
            (strict.get("a"), strict.get("b"), &*body),
            "{file:?}"
        );
    }
}

#[test]
fn an_edit_of_any_file_changes_that_value_and_no_other() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..5000 {
        let value = |rng: &mut Rng| noise(rng, 6).replace("---", "");
        let one = value(&mut rng);
        let other = value(&mut rng);
        let file = format!("---\nkeep: {one}\nstatus: {other}\nlast: 1.10\n---\n{}", noise(&mut rng, 10));
        let matter = FrontMatter::of(&file);
        let mut edits = vec![matter.set("status", "done")];
        edits.extend(matter.edit_list("labels", words, &[text("n")], |_| false));
        let edited = apply(&file, &matter.finish_edits(edits));
        let after = FrontMatter::of(&edited);
        assert_eq!(
            (after.text("status"), after.get("labels").words()),
            ("done".into(), vec!["n".into()]),
            "{file:?}"
        );
        assert_eq!(
            (after.get("keep"), after.get("last"), after.body()),
            (matter.get("keep"), text("1.10"), matter.body()),
            "{file:?}"
        );
    }
}

#[test]
fn any_text_is_read_and_edited_without_a_panic_and_keeps_its_body() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..5000 {
        let file = format!("---\ntags:{}\n---\n", noise(&mut rng, 25));
        let matter = FrontMatter::of(&file);
        let edits = matter.edit_list("tags", words, &[text("n")], |item| item.text() == "a");
        assert!(apply(&file, &matter.finish_edits(edits)).ends_with(matter.body()), "{file:?}");
    }
}
