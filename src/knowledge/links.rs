//! Finds the links and the tags in a note's text.

use percent_encoding::percent_decode_str;

use crate::documents::{code_ranges, is_markdown, is_within};

const MAX_LINK_BYTES: usize = 1000;

/// Returns the target of each `[[target#heading|label]]` outside of code, with its heading and without its label.
pub fn wikilinks(text: &str) -> Vec<String> {
    let code = if text.contains("[[") { code_ranges(text) } else { Vec::new() };
    // Links in Obsidian's comments and formulas do not count.
    let ignored_ranges = ["%%", "$$"].map(|mark| {
        let marks: Vec<usize> =
            text.match_indices(mark).map(|(at, _)| at).filter(|at| !is_within(&code, *at)).collect();
        marks.chunks_exact(2).map(|pair| pair[0]..pair[1]).collect::<Vec<_>>()
    });
    let link = |at: usize| {
        let before = text.get(..at)?;
        let inside = text.get(at + 2..)?;
        let length = inside.bytes().take(MAX_LINK_BYTES).position(|byte| b"[]\n".contains(&byte))?;
        let (inside, after) = inside.split_at(length);
        let target =
            inside.split_once('|').map_or(inside, |(target, _)| target.trim_end_matches('\\')).trim();
        // A label may hold brackets. `[[1]](address)` is an ordinary link with the text `[1]`.
        let is_closed = match inside.contains('|') {
            true => {
                after
                    .bytes()
                    .take(MAX_LINK_BYTES)
                    .take_while(|byte| *byte != b'\n')
                    .filter(|byte| *byte == b']')
                    .count()
                    >= 2
            }
            false => after.starts_with("]]") && !after.starts_with("]](http"),
        };
        let is_link = is_closed
            && !before.ends_with('\\')
            && !is_within(&code, at)
            && !is_within(&code, at + 2 + length);
        let is_template = target.contains("<%")
            || target.contains("{{")
            || ignored_ranges.iter().any(|ignored_ranges| is_within(ignored_ranges, at));
        (is_link && !is_template && !target.is_empty() && !target.starts_with(['#', '^']))
            .then(|| target.to_owned())
    };
    let brackets = memchr::memchr_iter(b'[', text.as_bytes());
    brackets.filter(|at| text.as_bytes().get(at + 1) == Some(&b'[')).filter_map(link).collect()
}

/// Returns the path of the note that an ordinary Markdown link leads to, if it leads to one.
pub fn local_note(destination: &str) -> Option<String> {
    let path = percent_decode_str(destination.split('#').next()?).decode_utf8().ok()?;
    (is_markdown(&path) && !path.contains(':') && !path.starts_with("//")).then(|| path.into_owned())
}

/// Returns the Obsidian-style `#tags` in running text, without their `#`.
pub fn hashtags(text: &str) -> Vec<String> {
    let tag = |(at, _): (usize, &str)| {
        let before = text.get(..at)?;
        let rest = text.get(at + 1..)?;
        let tag = rest.split(|c: char| !c.is_alphanumeric() && !"_-/".contains(c)).next()?;
        let stands_alone = before.chars().next_back().is_none_or(char::is_whitespace);
        (stands_alone && tag.contains(char::is_alphabetic)).then_some((at, tag))
    };
    let tags: Vec<(usize, &str)> = text.match_indices('#').filter_map(tag).collect();
    let code = if tags.is_empty() { Vec::new() } else { code_ranges(text) };
    tags.into_iter().filter(|(at, _)| !is_within(&code, *at)).map(|(_, tag)| tag.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_link_names_its_target() {
        let text = "[[a]] ![[b.png|100]] [[c#h|the [first] one]] [[ d#^x ]] [[[e]]] [[#own]] \\[[no]] [[1]](https://x)\n\
                    [[not\nclosed]] [[]] %% [[no]] %% $$x[[1]]$$ [[<% no %>]]\n\n| [[f\\|label]] |\n|---|\n\n- item\n    - [[g]]\n\n> ```\n> [[no]]\n> ```";
        assert_eq!(wikilinks(text), ["a", "b.png", "c#h", "d#^x", "e", "f", "g"]);
        assert_eq!(hashtags("# Title\n#one a#b #12 #two/three, `x #no`"), ["one", "two/three"]);
        assert_eq!(local_note("../My%20Note.md#top").as_deref(), Some("../My Note.md"));
        assert_eq!(local_note("https://example.com/a.md"), None);
    }

    #[test]
    fn exactly_the_links_outside_of_code_are_found() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let mut text = String::new();
            let mut expected = Vec::new();
            for _ in 0..rng.usize(..12) {
                let name = rng.choice(["a", "Two words", "量子", "é/x", "C++ (2)"]).unwrap();
                let target = format!("{name}{}", rng.choice(["", "#Head", "#^id"]).unwrap());
                let link =
                    format!("[[{target}{}]]", rng.choice(["", "|label", "\\|cell", "|😀 | x"]).unwrap());
                let hidden = [
                    "`@` ",
                    "`` ` @ `` ",
                    "\n\n```sh\n@\n```\n\n",
                    "\n\n~~~~\n~~~\n@\n~~~~\n\n",
                    "\n\nText\n\n    @\n\n",
                ];
                let shown = ["x @ ", "x !@ ", "x **@** ", "\n\n# @\n\n", "\n\n> @\n\n", "x [ ] @] "];
                let is_shown = rng.bool();
                let frame = if is_shown { rng.choice(shown) } else { rng.choice(hidden) }.unwrap();
                text += &frame.replace('@', &link);
                if is_shown {
                    expected.push(target);
                }
            }
            assert_eq!(wikilinks(&text), expected, "{text}");
        }
    }

    #[test]
    fn no_text_yields_a_malformed_target() {
        let mut rng = fastrand::Rng::with_seed(5);
        let pieces = ["[", "[[", "]", "]]", "|", "\\", "#", "`", "\n", " ", "é", "世", "a"];
        for _ in 0..5000 {
            let text: String = (0..rng.usize(..30)).map(|_| rng.choice(pieces).unwrap()).collect();
            for target in wikilinks(&text).into_iter().chain(hashtags(&text)) {
                assert!(
                    !target.is_empty() && !target.contains(['[', ']', '|', '\n']) && text.contains(&target),
                    "{text:?}"
                );
            }
        }
    }
}
