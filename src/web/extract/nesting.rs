//! Measures how deeply HTML nests before it is parsed, since parsing takes time by the square of that depth.

use crate::messages::text::is_in;

pub const MAX_DEPTH: usize = 1_000;
/// The elements that have no end tag, or need none.
const UNCLOSED: &str = "a area base body br col colgroup dd dt embed frame head hr html img input li link meta option \
                        p param source tbody td tfoot th thead tr track wbr";

pub fn is_nested_too_deeply(html: &str) -> bool {
    let html = html.to_ascii_lowercase();
    let mut open: Vec<&str> = Vec::new();
    let mut rest = html.as_str();
    while let Some((_, tag)) = rest.split_once('<') {
        let (is_end, tag) = tag.strip_prefix('/').map_or((false, tag), |tag| (true, tag));
        let name = tag.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next().unwrap_or_default();
        let after = |end: &str| tag.split_once(end).map_or("", |(_, rest)| rest);
        rest = tag;
        match name {
            "" if tag.starts_with("!--") => rest = after("-->"),
            "script" | "style" | "textarea" if !is_end => rest = after(&format!("</{name}")),
            _ if !name.starts_with(char::is_alphabetic) || is_in(UNCLOSED, name) => {}
            _ if is_end => open.truncate(open.iter().rposition(|each| *each == name).unwrap_or(open.len())),
            _ if tag.split_once(['>', '<']).is_some_and(|(inside, _)| inside.ends_with('/')) => {}
            _ if open.len() == MAX_DEPTH => return true,
            _ => open.push(name),
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_parser_would_nest_counts() {
        assert!(is_nested_too_deeply(&"<DIV class=a>".repeat(MAX_DEPTH + 1)));
        for flat in [
            "<div><span></div>",
            "<p><br><li>",
            "<path d=a />",
            "<!-- <b> --><script><b></script>",
            "a < b <3",
        ] {
            assert!(!is_nested_too_deeply(&flat.repeat(2 * MAX_DEPTH)), "{flat}");
        }
    }
}
