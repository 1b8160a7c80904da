//! Finds the simple commands in a shell line, as far as that can be done without running it.
//!
//! Quotes are removed and variables are left as they are written. A line that the shell would reject still
//! gives whatever commands it seems to hold.

use std::iter::Peekable;
use std::str::Chars;

use crate::messages::text::is_in;

const MAX_DEPTH: usize = 32;
/// What stands in a word for the output of a command.
const UNKNOWN: &str = "$(…)";
const KEYWORDS: &[&str] =
    &["if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "{", "}", "!", "time"];
const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh"];
/// Programs that run another, and those of their options that take a value.
const WRAPPERS: &[(&str, &[&str])] = &[
    ("sudo", &["-u", "-g"]),
    ("env", &["-u", "-C"]),
    ("nice", &["-n"]),
    ("timeout", &["-s", "-k"]),
    ("xargs", &["-n", "-I", "-P", "-d", "-L"]),
    ("npx", &["-p"]),
    ("exec", &["-a"]),
    ("command", &[]),
    ("builtin", &[]),
    ("nohup", &[]),
    ("setsid", &[]),
    ("stdbuf", &[]),
];

/// One program with its arguments. `words` is empty where there are only assignments or redirections.
#[derive(Debug, Default, PartialEq)]
pub struct SimpleCommand {
    pub words: Vec<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// It runs in a shell of its own, so its `cd` ends with that one.
    pub is_nested: bool,
}

impl SimpleCommand {
    /// Without its folder.
    pub fn program(&self) -> &str {
        self.words.first().and_then(|word| word.rsplit('/').next()).unwrap_or_default()
    }

    pub fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }
}

/// Also those inside `$(…)` and `sh -c`, and behind wrappers such as `sudo`.
pub fn commands(line: &str) -> Vec<SimpleCommand> {
    let mut found = Vec::new();
    Parser::parse(line, 0, &mut found);
    found
}

/// Whether a line has git check files out, which it does all over the work tree. Hooks do so around a commit.
pub fn changes_work_tree(line: &str) -> bool {
    const VERBS: &str = "checkout switch stash pull merge rebase reset cherry-pick revert bisect am";
    let commands = commands(line);
    let has_verb = |verbs: &str| {
        let of_git = commands.iter().filter(|command| command.program() == "git");
        let mut first_words =
            of_git.filter_map(|command| command.arguments().iter().find(|word| !word.starts_with('-')));
        first_words.any(|word| is_in(verbs, word))
    };
    has_verb(VERBS)
        || (has_verb("commit") && commands.iter().all(|command| matches!(command.program(), "git" | "cd")))
}

/// A word that the shell reads as exactly this text.
pub fn quote(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,+@".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    depth: usize,
    found: &'a mut Vec<SimpleCommand>,
    /// The here-documents that begin at the next line break: the last line of each, and whether it is quoted.
    documents: Vec<(String, bool)>,
}

impl<'a> Parser<'a> {
    fn parse(line: &'a str, depth: usize, found: &'a mut Vec<SimpleCommand>) {
        Self { rest: line.chars().peekable(), depth, found, documents: Vec::new() }.list(None);
    }

    /// Commands, up to `end` or the end of the line.
    fn list(&mut self, end: Option<char>) {
        if self.depth >= MAX_DEPTH {
            self.rest.by_ref().for_each(drop);
            return self
                .found
                .push(SimpleCommand { words: vec![UNKNOWN.to_owned()], ..SimpleCommand::default() });
        }
        self.depth += 1;
        let mut command = SimpleCommand::default();
        while let Some(&next) = self.rest.peek() {
            match next {
                _ if Some(next) == end => break,
                ' ' | '\t' | '\r' => self.skip(),
                '#' => while self.rest.next_if(|&c| c != '\n').is_some() {},
                '<' | '>' => self.redirection(&mut command, end),
                ';' | '&' | '|' | '\n' | '(' | ')' => {
                    self.skip();
                    if next == '&' && self.rest.peek() == Some(&'>') {
                        continue;
                    }
                    let is_shell = SHELLS.contains(&command.program());
                    self.finish(std::mem::take(&mut command));
                    match next {
                        '(' if self.rest.peek() == Some(&'(') && self.is_sum() => self.arithmetic(),
                        '(' => self.list(Some(')')),
                        '\n' => self.here_documents(is_shell),
                        _ => {}
                    }
                }
                _ => {
                    let word = self.word(end);
                    let is_descriptor =
                        word.parse::<u8>().is_ok() && matches!(self.rest.peek(), Some('<' | '>'));
                    command.words.extend(word_unless(is_descriptor, word));
                }
            }
        }
        self.skip();
        self.finish(command);
        self.depth -= 1;
    }

    fn redirection(&mut self, command: &mut SimpleCommand, end: Option<char>) {
        let operator: String = std::iter::from_fn(|| self.rest.next_if(|&c| "<>&|".contains(c))).collect();
        if self.rest.next_if_eq(&'(').is_some() {
            return self.list(Some(')'));
        }
        self.rest.next_if(|&c| c == '-' && operator == "<<");
        while self.rest.next_if(|&c| c == ' ' || c == '\t').is_some() {}
        let is_quoted = matches!(self.rest.peek(), Some('\'' | '"' | '\\'));
        let target = self.word(end);
        match operator.as_str() {
            "<<" => self.documents.push((target, is_quoted)),
            "<<<" | ">&" | "<&" => {}
            "<" => command.inputs.push(target),
            _ => command.outputs.extend(word_unless(target.is_empty(), target)),
        }
    }

    /// They are text, unless a shell reads them. One that is not quoted may still hold `$(…)`.
    fn here_documents(&mut self, is_script: bool) {
        for (last, is_quoted) in std::mem::take(&mut self.documents) {
            let lines = std::iter::from_fn(|| {
                self.rest.peek()?;
                Some(self.rest.by_ref().take_while(|&c| c != '\n').collect::<String>())
            });
            let text = lines.take_while(|line| line.trim() != last).collect::<Vec<_>>().join("\n");
            let (rest, documents) = (text.chars().peekable(), Vec::new());
            let mut inner = Parser { rest, depth: self.depth, found: self.found, documents };
            if is_script {
                inner.list(None);
            } else if !is_quoted {
                inner.expanding(&mut String::new(), None);
            }
        }
    }

    fn word(&mut self, end: Option<char>) -> String {
        let mut word = String::new();
        while let Some(next) = self.rest.next_if(|&c| !" \t\r\n;&|()<>".contains(c) && Some(c) != end) {
            match next {
                '\'' => word.extend(self.rest.by_ref().take_while(|&c| c != '\'')),
                '"' => self.expanding(&mut word, Some('"')),
                '\\' => word.extend(self.rest.next().filter(|&c| c != '\n')),
                _ => self.expansion(next, &mut word),
            }
        }
        word
    }

    /// Text in which only `$`, backticks and backslashes mean something.
    fn expanding(&mut self, word: &mut String, end: Option<char>) {
        while let Some(next) = self.rest.next().filter(|&c| Some(c) != end) {
            match next {
                '\\' => word.push(self.rest.next_if(|&c| "$`\"\\".contains(c)).unwrap_or('\\')),
                _ => self.expansion(next, word),
            }
        }
    }

    fn expansion(&mut self, first: char, word: &mut String) {
        if first == '`' {
            self.list(Some('`'));
        } else if first != '$' || self.rest.next_if_eq(&'(').is_none() {
            return word.push(first);
        } else if self.rest.peek() == Some(&'(') {
            self.arithmetic();
        } else {
            self.list(Some(')'));
        }
        word.push_str(UNKNOWN);
    }

    /// Tells `((a / 2))` from `((a); b)`.
    fn is_sum(&self) -> bool {
        let mut rest = self.rest.clone().take(200).skip_while(|&c| c != ')');
        rest.nth(1) == Some(')')
    }

    fn arithmetic(&mut self) {
        let mut open = 1;
        while let Some(next) = self.rest.next_if(|_| open > 0) {
            match next {
                '(' => open += 1,
                ')' => open -= 1,
                '$' if self.rest.next_if_eq(&'(').is_some() => self.list(Some(')')),
                _ => {}
            }
        }
    }

    /// Stores a command, and then whatever it runs.
    fn finish(&mut self, mut command: SimpleCommand) {
        loop {
            let start = command.words.iter().take_while(|word| is_preamble(word)).count();
            command.words.drain(..start);
            let inner = inner_start(&command).map(|start| command.words.split_off(start));
            let is_script = SHELLS.contains(&command.program()) || command.program() == "eval";
            if command != SimpleCommand::default() {
                self.found.push(SimpleCommand { is_nested: self.depth > 1, ..command });
            }
            match inner {
                Some(words) if is_script => return Parser::parse(&words.join(" "), self.depth, self.found),
                Some(words) => command = SimpleCommand { words, ..SimpleCommand::default() },
                None => return,
            }
        }
    }

    fn skip(&mut self) {
        self.rest.next();
    }
}

fn word_unless(is_left_out: bool, word: String) -> Option<String> {
    (!is_left_out).then_some(word)
}

/// A keyword or an assignment. A line continuation leaves an empty word.
fn is_preamble(word: &str) -> bool {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_+".contains(c));
    word.is_empty() || KEYWORDS.contains(&word) || word.split_once('=').is_some_and(|(name, _)| is_name(name))
}

/// Where the command or the script that this one runs begins.
fn inner_start(command: &SimpleCommand) -> Option<usize> {
    let (program, words) = (command.program(), &command.words);
    let after = |is_marker: fn(&str) -> bool| words.iter().position(|word| is_marker(word)).map(|at| at + 1);
    match program {
        "eval" => Some(1),
        "find" => after(|word| matches!(word, "-exec" | "-execdir" | "-ok")),
        "command" if words.iter().any(|word| word.eq_ignore_ascii_case("-v")) => None,
        _ if SHELLS.contains(&program) => {
            after(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('c'))
        }
        _ => {
            let (_, takes_value) = WRAPPERS.iter().find(|(name, _)| *name == program)?;
            let is_own = |at: &usize| {
                words[*at].starts_with(|c: char| c == '-' || c.is_ascii_digit())
                    || takes_value.contains(&words[*at - 1].as_str())
            };
            (1..words.len()).find(|at| !is_own(at))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(line: &str) -> Vec<String> {
        commands(line).iter().map(|command| command.words.join(" ")).collect()
    }

    #[test]
    fn every_program_in_a_line_is_found() {
        assert_eq!(found("A=1 a 'b c'\\ d && e|f 2>&1; (g) & h # i"), ["a b c d", "e", "f", "g", "h"]);
        assert_eq!(found("if a; then b \"$(c `d`)\"; fi"), ["a", "d", "c $(…)", "b $(…)"]);
        assert_eq!(
            found("sudo -u x timeout 5 sh -ec 'a; b'"),
            ["sudo -u x", "timeout 5", "sh -ec", "a", "b"]
        );
        assert_eq!(found("a <<E\nb $(c)\nE\nd <<'E'\n$(e)\nE\nsh <<E\nf\nE"), ["a", "c", "d", "sh", "f"]);
        assert_eq!(found("diff <(a) <(b) &> out; echo $((1 > 2))"), ["a", "b", "diff", "echo $(…)"]);
    }

    #[test]
    fn a_quoted_text_is_read_back_whole_and_no_line_hangs_the_parser() {
        let mut random = fastrand::Rng::with_seed(6);
        let signs: Vec<char> = "a é'\"`$(){}<>&|;#\\\n-=".chars().collect();
        for _ in 0..5_000 {
            let text: String = (0..random.usize(1..24)).map(|_| signs[random.usize(..signs.len())]).collect();
            commands(&text);
            assert_eq!(commands(&format!("a {}", quote(&text)))[0].words, ["a", &text]);
        }
        assert!(!commands(&"$(".repeat(100_000)).is_empty());
    }
}
