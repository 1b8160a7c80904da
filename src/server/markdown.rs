//! Renders Markdown for the dashboard, as HTML that runs nothing and loads nothing.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::report;

/// An image of the workspace has no `src`, since fetching it takes a token. Its `data-file` is its percent-encoded path.
pub fn to_html(markdown: &str) -> String {
    // In the rendered text a `<` is escaped, so these patterns match only tags of the renderer's own.
    report::to_html(markdown, |path| Some(utf8_percent_encode(path, NON_ALPHANUMERIC).to_string()))
        .replace("<img src=\"", "<img data-file=\"")
        .replace("<th style=\"text-align: ", "<th class=\"align-")
        .replace("<td style=\"text-align: ", "<td class=\"align-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_loaded_or_styled_inline() {
        let html = to_html(
            "![a](<outputs/a b.png>) ![b](https://t.test/b.png) <img src=\"x\">\n\n| n |\n|--:|\n| 1 |",
        );
        assert!(!html.contains("<img src") && !html.contains("style="), "{html}");
        assert!(
            html.contains("<img data-file=\"outputs%2Fa%20b%2Epng\"")
                && html.contains("<td class=\"align-right\">"),
            "{html}"
        );
    }
}
