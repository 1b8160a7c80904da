//! Writes one of Word's equations on a line. Word stores its brackets, bars and operators as structure and not as text,
//! so its characters alone would have another value.

use roxmltree::Node;

use super::value;
use crate::extraction::archive::{child, name};

pub fn text_of(node: Node) -> String {
    let part = |wanted| child(node, wanted).map(text_of).unwrap_or_default();
    match name(node) {
        "t" => node.text().unwrap_or_default().to_owned(),
        "del" | "moveFrom" => String::new(),
        "sup" => enclosed("^(", &contents(node, ""), ")"),
        "sub" | "lim" => enclosed("_(", &contents(node, ""), ")"),
        "f" if value(node, "fPr/type") == Some("noBar") => format!("{} choose {}", part("num"), part("den")),
        // The space keeps a fraction apart from a whole number before it.
        "f" => format!(" (({})/({}))", part("num"), part("den")),
        "rad" => format!("{}({})", root_sign(&part("deg")), part("e")),
        "nary" => {
            let operator = value(node, "naryPr/chr").unwrap_or("∫");
            format!("{operator}{}{} {}", part("sub"), part("sup"), part("e"))
        }
        "d" => {
            let opening = value(node, "dPr/begChr").unwrap_or("(");
            let closing = value(node, "dPr/endChr").unwrap_or(")");
            format!("{opening}{}{closing}", contents(node, value(node, "dPr/sepChr").unwrap_or("|")))
        }
        "func" => format!("{} {}", part("fName"), part("e")),
        // These are a row of a matrix, and the rows of a matrix or of a system of equations.
        "mr" => contents(node, ", "),
        "m" | "eqArr" => contents(node, "; "),
        _ => contents(node, ""),
    }
}

/// Joins the parts of an element, without those that only hold its properties.
fn contents(node: Node, separator: &str) -> String {
    let parts = node.children().filter(|part| part.is_element() && !name(*part).ends_with("Pr"));
    parts.map(text_of).collect::<Vec<_>>().join(separator)
}

fn enclosed(opening: &str, text: &str, closing: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{opening}{text}{closing}") }
}

fn root_sign(degree: &str) -> String {
    if degree.is_empty() { "√".to_owned() } else { format!("root_({degree})") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_equation_keeps_its_value() {
        for (xml, text) in [
            ("<sSup><e><d><dPr/><e><t>a+b</t></e></d></e><sup><t>2</t></sup></sSup>", "(a+b)^(2)"),
            ("<e><t>2</t><f><num><t>1</t></num><den><t>2</t></den></f></e>", "2 ((1)/(2))"),
            ("<f><fPr><type val='noBar'/></fPr><num><t>5</t></num><den><t>2</t></den></f>", "5 choose 2"),
            ("<nary><sub><t>2</t></sub><sup><t>3</t></sup><e><t>x dx</t></e></nary>", "∫_(2)^(3) x dx"),
            ("<nary><naryPr><chr val='∑'/></naryPr><sub/><sup/><e><t>x</t></e></nary>", "∑ x"),
            (
                "<e><rad><deg/><e><t>2</t></e></rad><rad><deg><t>3</t></deg><e><t>8</t></e></rad></e>",
                "√(2)root_(3)(8)",
            ),
            ("<d><dPr><begChr val='|'/><endChr val='|'/></dPr><e><t>x</t></e></d>", "|x|"),
            (
                "<m><mr><e><t>1</t></e><e><t>2</t></e></mr><mr><e><t>3</t></e><e><t>4</t></e></mr></m>",
                "1, 2; 3, 4",
            ),
        ] {
            assert_eq!(text_of(roxmltree::Document::parse(xml).unwrap().root_element()), text);
        }
    }
}
