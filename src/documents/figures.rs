//! Normalizes Unicode text without changing the value of its numbers.

use unicode_normalization::UnicodeNormalization;

/// Returns the text in Unicode's form NFKC. That form alone would turn `10⁶` into `106` and `1½` into `11⁄2`, so these
/// become `10^6` and `1 1⁄2` instead.
pub fn normalize_keeping_figures(text: &str) -> String {
    let mut separated = String::with_capacity(text.len());
    let mut before = ' ';
    let chars: Vec<char> = text.chars().collect();
    // Each piece is a whole exponent, or a single other character.
    for piece in chars.chunk_by(|a, b| is_superscript(*a) && is_superscript(*b)) {
        separated.extend(separator(before, piece[0]));
        let needs_brackets = piece[1..].iter().any(|c| matches!(c, '⁺' | '⁻'));
        separated.extend(needs_brackets.then_some('('));
        separated.extend(piece);
        separated.extend(needs_brackets.then_some(')'));
        before = piece[piece.len() - 1];
    }
    separated.nfkc().collect()
}

/// Returns what must stand between two characters once they have lost their special forms.
fn separator(before: char, after: char) -> Option<char> {
    match (is_superscript(before), is_superscript(after)) {
        // People type square and cubic metres as `m2` and `m3`.
        (_, true) => (!matches!((before, after), ('m', '²' | '³'))).then_some('^'),
        (true, false) => after.is_numeric().then_some(' '),
        (false, false) => {
            let are_numbers = before.is_numeric() && after.is_numeric();
            (are_numbers && (is_number_by_itself(before) || is_number_by_itself(after))).then_some(' ')
        }
    }
}

fn is_superscript(c: char) -> bool {
    matches!(c, '⁰' | '¹' | '²' | '³' | '⁴'..='⁹' | '⁺' | '⁻' | 'ⁿ')
}

/// Returns whether a character is a fraction or a circled number, which is no digit of the number beside it.
fn is_number_by_itself(c: char) -> bool {
    matches!(c, '¼'..='¾' | '⅐'..='⅞' | '①'..='⑳')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_keeps_its_value() {
        for (text, normalized) in [
            ("10⁶ and 2¹⁰", "10^6 and 2^10"),
            ("3×10⁻³ W m⁻² s⁻¹", "3×10^−3 W m^−2 s^−1"),
            ("2ⁿ⁻¹", "2^(n−1)"),
            ("1½ or ¾", "1 1⁄2 or 3⁄4"),
            ("①5 apples ¹2020", "1 5 apples ^1 2020"),
            ("74 m², C₆H₁₂, １２ ﬁles", "74 m2, C6H12, 12 files"),
        ] {
            assert_eq!(normalize_keeping_figures(text), normalized);
        }
    }
}
