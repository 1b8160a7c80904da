//! Marks exponents with `^`. Without that mark, 10 with a raised 6 would read as 106.

const SIGNS: [char; 4] = ['+', '-', '−', '–'];
/// Text that is raised by less than this percentage of the font's size is only aligned.
const MIN_LIFT_PERCENT: f64 = 20.0;

/// Returns a raised text as it is written after the text before it, such as `^6` or `^(n-1)`. Raised words, such as the
/// end of "2nd", stay as they are. So do a number that begins a word, and the rest of one that has the mark already.
pub fn with_exponent_mark(before: &str, raised: &str) -> String {
    let exponent = raised.trim_end();
    let is_variable = before.ends_with(char::is_numeric)
        && exponent.len() == 1
        && exponent.starts_with(char::is_alphabetic);
    let is_exponent = is_variable || exponent.starts_with(SIGNS) || exponent.contains(char::is_numeric);
    let before_digits = before.trim_end_matches(char::is_numeric);
    let is_continued = before_digits.strip_suffix(SIGNS).unwrap_or(before_digits).ends_with('^');
    let has_base =
        before.trim_end().ends_with(char::is_numeric) || before.ends_with(|c: char| !c.is_whitespace());
    if !is_exponent || !has_base || is_continued {
        raised.to_owned()
    } else if exponent.trim_start_matches(SIGNS).contains(SIGNS) {
        raised.replacen(exponent, &format!("^({exponent})"), 1)
    } else {
        format!("^{raised}")
    }
}

/// Returns whether a position is that of a superscript. It is `super`, a percentage, or thousandths of a percent, and a
/// size may follow it.
pub fn is_raised(position: &str) -> bool {
    let lift = position.split(' ').next().unwrap_or_default();
    let percent = match lift.strip_suffix('%') {
        Some(percent) => percent.parse::<f64>(),
        None => lift.parse::<f64>().map(|thousandths| thousandths / 1000.0),
    };
    lift == "super" || percent.is_ok_and(|percent| percent >= MIN_LIFT_PERCENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_exponent_gets_one_mark() {
        for (before, raised, written) in [
            ("10", "6", "^6"),
            ("10", "−3", "^−3"),
            ("10^-", "3", "3"),
            ("10^-1", "2", "2"),
            ("10^6-10", "7", "^7"),
            ("2", "n", "^n"),
            ("2", "n-1 ", "^(n-1) "),
            ("2", "nd", "nd"),
            ("N", "o", "o"),
            ("Total: ", "2024", "2024"),
            ("10 ", "6", "^6"),
        ] {
            assert_eq!(with_exponent_mark(before, raised), written);
        }
    }

    #[test]
    fn a_small_lift_is_no_superscript() {
        assert!(["super 58%", "33% 80%", "30000", "30%"].into_iter().all(is_raised));
        assert!(!["sub 58%", "5% 100%", "2000", "0", "-25000"].into_iter().any(is_raised));
    }
}
