//! Spells the number of a heading or a list item.

/// `format` is the name that Word or OpenDocument has for a way of counting.
pub fn spell(number: usize, format: &str) -> String {
    let index = number.saturating_sub(1);
    let letters = || char::from(b'a' + (index % 26) as u8).to_string().repeat(index / 26 + 1);
    match format {
        "none" | "" => String::new(),
        "lowerLetter" | "a" => letters(),
        "upperLetter" | "A" => letters().to_uppercase(),
        "lowerRoman" | "i" => roman(number),
        "upperRoman" | "I" => roman(number).to_uppercase(),
        "decimalZero" => format!("{number:02}"),
        _ => number.to_string(),
    }
}

fn roman(number: usize) -> String {
    const TENS: [&str; 10] = ["", "x", "xx", "xxx", "xl", "l", "lx", "lxx", "lxxx", "xc"];
    const ONES: [&str; 10] = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"];
    TENS.get(number / 10).map_or_else(|| number.to_string(), |tens| [tens, ONES[number % 10]].concat())
}
