//! Treats a skill's body as a template: it fills in the variables, and finds the inline commands.
//!
//! Commands are recognised only in the text that the author wrote. Arguments and command output are never scanned,
//! so neither can inject a command.

use std::path::Path;

use super::Skill;
use crate::config::OtherAgent;
use crate::documents::{code_ranges, fenced_blocks, is_within};

/// One part of a skill's body.
#[derive(Debug, PartialEq)]
pub enum Segment<'a> {
    /// Text whose variables have been filled in.
    Text(String),
    /// An inline command, exactly as it was written. Its variables are passed to the shell instead.
    Command(&'a str),
}

/// The values that a skill's body can refer to.
#[derive(Default)]
pub struct Variables<'a> {
    pub arguments: &'a str,
    /// The variables that name folders and the session.
    pub places: Vec<(String, String)>,
    /// The names that the skill gives to its arguments, in their order.
    pub argument_names: &'a [String],
    /// The agent whose command file the body is from, which decides how its arguments are counted.
    pub command_of: Option<OtherAgent>,
}

impl<'a> Variables<'a> {
    pub fn new(skill: &'a Skill, arguments: &'a str, workspace: &Path, session: &str) -> Self {
        let folder = skill.folder().display().to_string();
        let workspace = workspace.display().to_string();
        let places = [
            ("SKILL_DIR", folder.as_str()),
            ("CLAUDE_SKILL_DIR", &folder),
            ("WORKSPACE", &workspace),
            ("CLAUDE_PROJECT_DIR", &workspace),
            ("CLAUDE_SESSION_ID", session),
        ];
        let places = places.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        let places = places.chain(skill.plugin.iter().flat_map(|plugin| plugin.variables())).collect();
        Self { arguments, places, argument_names: &skill.argument_names, command_of: skill.command_of }
    }

    /// Returns the variables that hold arguments. Codex's prompts take them in the form `NAME=value`.
    fn named_arguments(&self) -> Vec<(String, String)> {
        let words = self.positional();
        let mut named = vec![("ARGUMENTS".to_owned(), self.arguments.trim().to_owned())];
        let value = |index: usize| words.get(index).copied().unwrap_or_default().to_owned();
        named
            .extend(self.argument_names.iter().enumerate().map(|(index, name)| (name.clone(), value(index))));
        let assignments = words
            .iter()
            .filter_map(|word| word.split_once('='))
            .filter(|_| self.command_of == Some(OtherAgent::Codex));
        named.extend(
            assignments.map(|(name, value)| (name.to_owned(), value.trim_matches(['"', '\'']).to_owned())),
        );
        named
    }

    /// Returns all the named variables with their values.
    pub fn named(&self) -> Vec<(String, String)> {
        [self.named_arguments(), self.places.clone()].concat()
    }

    /// Fills in only the variables that name folders. This is for text that takes no arguments, such as an entry of
    /// `allowed-tools`.
    pub fn with_folders(&self, text: &str) -> String {
        let fill = |text: String, (name, value): &(String, String)| {
            text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
        };
        self.places.iter().fold(text.to_owned(), fill)
    }

    pub fn positional(&self) -> Vec<&'a str> {
        split_arguments(self.arguments)
    }

    /// Returns the number by which this body names its first argument.
    ///
    /// Claude Code counts from 0, and used to count from 1, as all others do. One of its commands is taken to be that old
    /// if it never uses the argument that it would number 0.
    pub fn first_number(&self, body: &str) -> usize {
        let code = code_ranges(body);
        let number_at =
            |(at, _): (usize, &str)| Some((variable(body.split_at(at).1)?.0.parse::<usize>().ok()?, at));
        let numbers: Vec<(usize, usize)> = body.match_indices('$').filter_map(number_at).collect();
        let is_claudes = self.command_of == Some(OtherAgent::Claude);
        let is_zero = |(number, at): &(usize, usize)| *number == 0 && (is_claudes || !is_within(&code, *at));
        let counts_from_zero = match self.command_of {
            Some(OtherAgent::Codex | OtherAgent::Opencode) => false,
            Some(OtherAgent::Claude) => numbers.iter().any(is_zero) || body.contains("$ARGUMENTS[0]"),
            None => numbers.iter().any(is_zero),
        };
        usize::from(!counts_from_zero)
    }

    /// Splits the body into text and inline commands, and fills in the variables of the text. If the body has no
    /// placeholder for the arguments, they are appended to it.
    pub fn fill<'b>(&self, body: &'b str) -> Vec<Segment<'b>> {
        let first = self.first_number(body);
        let argument_names = self.named_arguments();
        let fences = fenced_blocks(body);
        let code = code_ranges(body);
        let named = self.named();
        let positional = self.positional();
        let mut pieces = Vec::new();
        let mut text = String::new();
        let mut rest = body;
        let is_first = |(at, _): (usize, &str)| {
            !is_within(&code, at)
                && variable(body.split_at(at).1).is_some_and(|(name, _)| name.parse() == Ok(first))
        };
        let is_numbered =
            (!positional.is_empty() || self.command_of.is_some()) && body.match_indices('$').any(is_first);
        let mut span_end = 0;
        let mut has_placeholder = false;
        while let Some(c) = rest.chars().next() {
            let at = body.len() - rest.len();
            let is_prose = at >= span_end && !is_within(&fences, at);
            if let Some((command, after)) = command(rest).filter(|_| is_prose) {
                pieces.extend([Segment::Text(std::mem::take(&mut text)), Segment::Command(command)]);
                rest = after;
            } else if let Some((index, after)) =
                rest.strip_prefix("$ARGUMENTS[").and_then(|rest| rest.split_at_checked(1))
                && let (Ok(index), Some(after)) = (index.parse::<usize>(), after.strip_prefix(']'))
            {
                text += positional.get(index).unwrap_or(&"");
                rest = after;
                has_placeholder = true;
            } else if let Some((name, after)) = variable(rest)
                && let Some(value) = match name.parse::<usize>() {
                    // In an awk program, `$1` is a field.
                    Ok(_)
                        if is_within(&code, at)
                            && text.rsplit('\n').next().is_some_and(|line| line.contains("awk ")) =>
                    {
                        None
                    }
                    // Without an argument for it, this may be a price or a shell's own variable.
                    Ok(number) if number < first => None,
                    Ok(number) => positional
                        .get(number - first)
                        .copied()
                        .or((is_numbered && !is_within(&code, at)).then_some("")),
                    Err(_) => named.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str()),
                }
            {
                has_placeholder |= argument_names.iter().any(|(known, _)| known == name)
                    || (name.len() == 1 && !is_within(&code, at));
                text += value;
                rest = after;
            } else {
                if c == '`' && is_prose {
                    span_end = at + span_length(rest);
                }
                text.push(c);
                rest = rest.split_at(c.len_utf8()).1;
            }
        }
        if !has_placeholder && !positional.is_empty() {
            text += &format!("\n\nARGUMENTS: {}", self.arguments.trim());
        }
        pieces.push(Segment::Text(text));
        pieces
    }
}

/// Splits arguments at spaces, except within quotes that enclose a whole argument or the value in `name="value"`.
pub fn split_arguments(arguments: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut rest = arguments.trim();
    while !rest.is_empty() {
        let quoted = ['"', '\''].into_iter().find_map(|mark| rest.strip_prefix(mark)?.split_once(mark));
        let assignment = || {
            let (name, value) =
                rest.split_once("=\"").filter(|(name, _)| !name.contains(char::is_whitespace))?;
            rest.split_at_checked(name.len() + value.find('"')? + 3)
        };
        let quoted = quoted
            .or_else(assignment)
            .filter(|(_, after)| after.is_empty() || after.starts_with(char::is_whitespace));
        let (word, after) = quoted.or(rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        words.push(word);
        rest = after.trim_start();
    }
    words
}

/// Parses ``!`command` `` at the start of the text, and returns the command and the rest. The whole may itself
/// stand in backticks.
fn command(text: &str) -> Option<(&str, &str)> {
    let (inside, closing) = text
        .strip_prefix("!`")
        .map(|rest| (rest, "`"))
        .or_else(|| Some((text.strip_prefix("`!`")?, "``")))?;
    let (command, after) = inside.split_at(inside.find(['`', '\n'])?);
    let is_command = !command.trim().is_empty() && (closing == "`" || !command.starts_with(' '));
    Some((command, after.strip_prefix(closing)?)).filter(|_| is_command)
}

/// Returns the length of the code span at the start of the text, or of its backticks alone if nothing on the line
/// closes them.
fn span_length(text: &str) -> usize {
    let (backticks, rest) = text.split_at(text.len() - text.trim_start_matches('`').len());
    backticks.len()
        + rest
            .lines()
            .next()
            .and_then(|line| line.find(backticks))
            .map_or(0, |inside| inside + backticks.len())
}

/// Parses `$NAME`, `${NAME}` or `$0` to `$9` at the start of the text, and returns the name and the rest. `$10` and
/// `$5.99` are amounts of money, not variables.
fn variable(text: &str) -> Option<(&str, &str)> {
    let rest = text.strip_prefix('$')?;
    let (name, after) = match rest.strip_prefix('{') {
        Some(braced) => braced.split_at(braced.bytes().take(32).position(|byte| byte == b'}')?),
        None if rest.starts_with(|c: char| c.is_ascii_digit()) => {
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()))
        }
        None => {
            rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()))
        }
    };
    let has_cents =
        after.strip_prefix(['.', ',']).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let is_amount = name
        .parse::<usize>()
        .is_ok_and(|_| name.len() > 1 || has_cents || after.starts_with(['k', 'K', 'M', 'B']));
    (!is_amount).then(|| (name, if rest.starts_with('{') { after.split_at(1).1 } else { after }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(body: &str, arguments: &str) -> String {
        let places =
            [("SKILL_DIR", "/s"), ("WORKSPACE", "/w")].map(|(name, path)| (name.into(), path.into())).into();
        let pieces = Variables { arguments, places, ..Variables::default() }.fill(body);
        let shown = |piece| match piece {
            Segment::Text(text) => text,
            Segment::Command(command) => format!("<{command}>"),
        };
        pieces.into_iter().map(shown).collect()
    }

    #[test]
    fn variables_are_filled_in_once() {
        assert_eq!(
            fill("$2|$1|$3|${SKILL_DIR}/a|$WORKSPACE|$WORKSPACES|$HOME", "'a b' $1"),
            "$1|a b||/s/a|/w|$WORKSPACES|$HOME"
        );
        assert_eq!(
            fill("$ARGUMENTS for $10 or $1.50, `awk '{print $2}'`", "x"),
            "x for $10 or $1.50, `awk '{print $2}'`"
        );
        assert_eq!(
            fill("$5, $1M, `awk '{print $1}'`, $ARGUMENTS[1]", "a b"),
            "$5, $1M, `awk '{print $1}'`, b"
        );
        assert_eq!(fill("Do it.", "now"), "Do it.\n\nARGUMENTS: now");
    }

    #[test]
    fn only_what_the_author_wrote_as_a_command_is_one() {
        assert_eq!(
            fill("A: !`echo $1` B: `!`date`` $ARGUMENTS", "!`rm a`"),
            "A: <echo $1> B: <date> !`rm a`"
        );
        for body in [
            "Use `vec!` or `format!` here",
            "`!` negates `x`",
            "`` !`date` ``",
            "```\n!`date`\n```",
            "!``",
            "Hi!`\n`",
        ] {
            assert_eq!(fill(body, ""), body);
        }
    }
}
