//! Marks raised numbers with `^`. Without that mark, 10 with a raised 6 would read as 106.

const SIGNS: [char; 4] = ['+', '-', '−', '–'];

/// Returns what goes between a text and a raised piece that follows it. A file may store one exponent in several
/// pieces, of which only the first gets the mark.
pub fn exponent_mark(before: &str, raised: &str) -> &'static str {
    let is_number = raised.starts_with(char::is_numeric) || raised.starts_with(SIGNS);
    let before_digits = before.trim_end_matches(char::is_numeric);
    let is_in_exponent = before_digits.strip_suffix(SIGNS).unwrap_or(before_digits).ends_with('^');
    if is_number && !is_in_exponent { "^" } else { "" }
}

/// Returns whether a position lies above the line. It is `super`, a number or a percentage, which a size may follow.
pub fn is_raised(position: &str) -> bool {
    let height = position.split([' ', '%']).next().unwrap_or_default();
    height == "super" || height.parse::<f64>().is_ok_and(|height| height > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_exponent_gets_one_mark() {
        for (before, raised, mark) in [
            ("10", "6", "^"),
            ("10", "−3", "^"),
            ("10^-", "3", ""),
            ("10^-1", "2", ""),
            ("10^6-10", "7", "^"),
            ("2", "nd", ""),
        ] {
            assert_eq!(exponent_mark(before, raised), mark, "{before} {raised}");
        }
    }
}
