//! Finds the simple commands in a shell line, as far as that can be done without running it.
//!
//! Approval rules, the path audit, the loss guard and the review all use the result, so it is better to
//! report too much than to miss a command. Quotes are removed, and variables are left as they are written. A
//! line that the shell would reject still gives whatever commands it seems to hold.
//!
//! The parser reads the line once and builds no tree. It splits at operators, descends into substitutions and
//! subshells, and then takes keywords, assignments and wrappers such as `sudo` off the front of each command.
//! The head of a `for` or a `case` is reported as a command of that name.
//!
//! `tree-sitter-bash` (0.25) is not used, because it loses commands in valid lines and reports no error. It
//! misses `$(…)` on an indented line of a here-document, backticks in any here-document, and the substitution
//! in `${x#$(a)}`. It also joins the line after `a | b | c` to `c`, and takes quadratic time on a long
//! pipeline that is left unfinished.

use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::str::Chars;

use crate::messages::text::is_in;

/// Deeper nesting is not parsed by recursion, so that no line can overflow the stack.
const MAX_DEPTH: usize = 32;
/// How far ahead the end of an arithmetic expression is looked for.
const MAX_ARITHMETIC_CHARS: usize = 2_000;
/// The placeholder that stands in a word for the output of a command.
const PLACEHOLDER: &str = "$(…)";
const KEYWORDS: &[&str] = &[
    "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "{", "}", "!", "time",
    "coproc",
];
const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh"];
/// The programs that run another program, each with those of its options that take a value.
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

/// One program with its arguments. `words` is empty if the command has only redirections.
#[derive(Debug, Default, PartialEq)]
pub struct SimpleCommand {
    pub words: Vec<String>,
    /// The files that are read through `<`.
    pub inputs: Vec<String>,
    /// The files that are written through `>`, `>>` and the like.
    pub outputs: Vec<String>,
    /// Whether the command runs in a shell of its own, so that a `cd` has no effect on the rest of the line.
    pub is_nested: bool,
}

impl SimpleCommand {
    /// Returns the program's name without its folder.
    pub fn program(&self) -> &str {
        self.words.first().and_then(|word| word.rsplit('/').next()).unwrap_or_default()
    }

    pub fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }
}

/// Returns the commands of a line, including those inside `$(…)` and `sh -c`, and those behind wrappers such
/// as `sudo`. A substitution comes before the command that uses it.
pub fn commands(line: &str) -> Vec<SimpleCommand> {
    let mut found = Vec::new();
    Parser::parse(line, 0, &mut found);
    found
}

/// Returns whether a line makes git check files out, which may change any file in the work tree. A commit
/// counts too if the line runs only `git` and `cd`, because hooks check files out around it.
pub fn changes_work_tree(line: &str) -> bool {
    const VERBS: &str = "checkout switch stash pull merge rebase reset cherry-pick revert bisect am";
    let commands = commands(line);
    let has_verb = |verbs: &str| {
        let git_commands = commands.iter().filter(|command| command.program() == "git");
        let mut first_words =
            git_commands.filter_map(|command| command.arguments().iter().find(|word| !word.starts_with('-')));
        first_words.any(|word| is_in(verbs, word))
    };
    has_verb(VERBS)
        || (has_verb("commit") && commands.iter().all(|command| matches!(command.program(), "git" | "cd")))
}

/// Returns the path of bash, or of `sh` if there is no bash. Models write bash syntax whatever they are told.
pub fn program() -> PathBuf {
    if Path::new("/bin/bash").exists() { "/bin/bash".into() } else { "/bin/sh".into() }
}

/// Returns a word that the shell reads as exactly this text.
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
    /// The here-documents that begin at the next line break. Each has its delimiter, and whether that is
    /// quoted.
    pending_documents: Vec<(String, bool)>,
}

impl<'a> Parser<'a> {
    fn parse(line: &'a str, depth: usize, found: &'a mut Vec<SimpleCommand>) {
        Self { rest: line.chars().peekable(), depth, found, pending_documents: Vec::new() }.list(None);
    }

    /// Reads commands up to and including `end`, or to the end of the input.
    fn list(&mut self, end: Option<char>) {
        if self.depth >= MAX_DEPTH {
            return self.split_rest();
        }
        self.depth += 1;
        let mut command = SimpleCommand::default();
        while let Some(&next) = self.rest.peek() {
            match next {
                _ if Some(next) == end => break,
                ' ' | '\t' | '\r' => self.skip(),
                '\\' if self.rest.clone().nth(1) == Some('\n') => {
                    self.skip();
                    self.skip();
                }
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
                        '(' if self.rest.peek() == Some(&'(') && self.is_arithmetic() => self.arithmetic(),
                        '(' => self.list(Some(')')),
                        '\n' => self.here_documents(is_shell),
                        _ => {}
                    }
                }
                _ => {
                    let word = self.word(end);
                    let is_descriptor =
                        word.parse::<u8>().is_ok() && matches!(self.rest.peek(), Some('<' | '>'));
                    if !is_descriptor {
                        command.words.push(word);
                    }
                }
            }
        }
        self.skip();
        self.finish(command);
        self.depth -= 1;
    }

    /// Splits all the remaining input at operators and spaces, whatever its quotes. This is cruder than parsing,
    /// but it needs no recursion, and still finds the commands in a line that is nested too deeply.
    fn split_rest(&mut self) {
        self.found.push(SimpleCommand { words: vec![PLACEHOLDER.to_owned()], ..SimpleCommand::default() });
        let rest: String = self.rest.by_ref().filter(|c| !"'\"\\".contains(*c)).collect();
        self.depth += 1;
        for piece in rest.split([';', '&', '|', '\n', '(', ')', '`']) {
            let words = piece.split_whitespace().map(str::to_owned).collect();
            self.finish(SimpleCommand { words, ..SimpleCommand::default() });
        }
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
            "<<" => self.pending_documents.push((target, is_quoted)),
            "<<<" | ">&" | "<&" => {}
            "<" => command.inputs.push(target),
            _ if target.is_empty() => {}
            _ => command.outputs.push(target),
        }
    }

    /// Reads the bodies of the pending here-documents. A body is plain text unless a shell reads it as a
    /// script, but one whose delimiter is not quoted may still hold `$(…)`.
    fn here_documents(&mut self, is_script: bool) {
        for (delimiter, is_quoted) in std::mem::take(&mut self.pending_documents) {
            let lines = std::iter::from_fn(|| {
                self.rest.peek()?;
                Some(self.rest.by_ref().take_while(|&c| c != '\n').collect::<String>())
            });
            let text = lines.take_while(|line| line.trim() != delimiter).collect::<Vec<_>>().join("\n");
            let rest = text.chars().peekable();
            let pending_documents = Vec::new();
            let mut inner = Parser { rest, depth: self.depth, found: self.found, pending_documents };
            if is_script {
                inner.list(None);
            } else if !is_quoted {
                inner.double_quoted(&mut String::new(), None);
            }
        }
    }

    fn word(&mut self, end: Option<char>) -> String {
        let mut word = String::new();
        while let Some(next) = self.rest.next_if(|&c| !" \t\r\n;&|()<>".contains(c) && Some(c) != end) {
            match next {
                '\'' => word.extend(self.rest.by_ref().take_while(|&c| c != '\'')),
                '"' => self.double_quoted(&mut word, Some('"')),
                '$' if self.rest.next_if_eq(&'\'').is_some() => self.ansi_c_string(&mut word),
                '\\' => word.extend(self.rest.next().filter(|&c| c != '\n')),
                _ => self.expansion(next, &mut word),
            }
        }
        word
    }

    /// Reads the rest of `$'…'`, in which a backslash can escape a quote. Other escapes stay as they are written.
    fn ansi_c_string(&mut self, word: &mut String) {
        while let Some(next) = self.rest.next().filter(|&c| c != '\'') {
            match next {
                '\\' => word.push(self.rest.next_if(|&c| c == '\'' || c == '\\').unwrap_or('\\')),
                _ => word.push(next),
            }
        }
    }

    /// Reads a command up to the closing backtick. Backticks inside it are escaped, so it is unescaped first.
    fn backticks(&mut self) {
        let mut script = String::new();
        while let Some(next) = self.rest.next().filter(|&c| c != '`') {
            match next {
                '\\' => script.push(self.rest.next_if(|&c| "$`\\".contains(c)).unwrap_or('\\')),
                _ => script.push(next),
            }
        }
        Parser::parse(&script, self.depth, self.found);
    }

    /// Reads text in which only `$`, backticks and backslashes are special, as between double quotes.
    fn double_quoted(&mut self, word: &mut String, end: Option<char>) {
        while let Some(next) = self.rest.next().filter(|&c| Some(c) != end) {
            match next {
                '\\' => word.push(self.rest.next_if(|&c| "$`\"\\".contains(c)).unwrap_or('\\')),
                _ => self.expansion(next, word),
            }
        }
    }

    /// Adds `first` to the word. If it begins a substitution, this reads that and adds the placeholder
    /// instead.
    fn expansion(&mut self, first: char, word: &mut String) {
        if first == '`' {
            self.backticks();
        } else if first != '$' || self.rest.next_if_eq(&'(').is_none() {
            return word.push(first);
        } else if self.rest.peek() == Some(&'(') && self.is_arithmetic() {
            self.arithmetic();
        } else {
            self.list(Some(')'));
        }
        word.push_str(PLACEHOLDER);
    }

    /// Tells the arithmetic `((a / 2))` from the subshells `((a); b)`. The first parenthesis has been read.
    fn is_arithmetic(&self) -> bool {
        let mut rest = self.rest.clone().take(MAX_ARITHMETIC_CHARS);
        let mut open = 0;
        while let Some(next) = rest.next() {
            match next {
                '(' => open += 1,
                ')' if open == 1 => return rest.next() == Some(')'),
                ')' => open -= 1,
                _ => {}
            }
        }
        // The text is read as commands unless it is clearly arithmetic.
        false
    }

    fn arithmetic(&mut self) {
        let mut open = 1;
        while let Some(next) = self.rest.next_if(|_| open > 0) {
            match next {
                '(' => open += 1,
                ')' => open -= 1,
                '$' if self.rest.next_if_eq(&'(').is_some() => self.list(Some(')')),
                '`' => self.backticks(),
                _ => {}
            }
        }
    }

    /// Stores a command, and then the command or the script that it runs.
    fn finish(&mut self, mut command: SimpleCommand) {
        let all_words = std::mem::take(&mut command.words);
        let mut words = all_words.as_slice();
        loop {
            words = &words[preamble_length(words)..];
            let (own, inner) = words.split_at(inner_start(words).unwrap_or(words.len()));
            command.words = own.to_vec();
            let is_script = SHELLS.contains(&command.program()) || command.program() == "eval";
            if command != SimpleCommand::default() {
                self.found.push(SimpleCommand { is_nested: self.depth > 1, ..command });
            }
            if inner.is_empty() {
                return;
            }
            if is_script && self.depth <= MAX_DEPTH {
                return Parser::parse(&inner.join(" "), self.depth, self.found);
            }
            command = SimpleCommand::default();
            words = inner;
        }
    }

    fn skip(&mut self) {
        self.rest.next();
    }
}

/// Returns how many words come before the program.
fn preamble_length(words: &[String]) -> usize {
    let mut length = 0;
    loop {
        length += match &words[length..] {
            [keyword, _name, ..] if keyword == "function" => 2,
            [keyword, _name, brace, ..] if keyword == "coproc" && brace == "{" => 2,
            [keyword, option, ..] if keyword == "time" && option == "-p" => 2,
            [word, ..] if is_preamble(word) => 1,
            _ => return length,
        };
    }
}

/// Returns whether the word is a keyword or an assignment, either of which may come before the program.
fn is_preamble(word: &str) -> bool {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_+".contains(c));
    word.is_empty() || KEYWORDS.contains(&word) || word.split_once('=').is_some_and(|(name, _)| is_name(name))
}

/// Returns the index of the word at which the command or the script that this command runs begins.
fn inner_start(words: &[String]) -> Option<usize> {
    let program = words.first()?.rsplit('/').next()?;
    let mut options = words[1..].iter().take_while(|word| word.starts_with('-'));
    let after = |is_marker: fn(&str) -> bool| words.iter().position(|word| is_marker(word)).map(|at| at + 1);
    match program {
        "eval" => Some(1),
        "find" => after(|word| matches!(word, "-exec" | "-execdir" | "-ok")),
        "command" if options.any(|word| word.eq_ignore_ascii_case("-v")) => None,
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
    fn unusual_syntax_hides_no_command() {
        let lines = [
            "function f { rm x; }",
            "coproc rm x",
            "coproc name { rm x; }",
            "time -p rm x",
            r"echo $'\''; rm x #'",
            "$'rm' x",
            "rm \\\n  x",
            r"echo `a \`rm x\``",
            "echo `a` `rm x`",
            "echo $((rm x) )",
            "echo $((`rm x` + 1))",
            "echo ${a#$(rm x)}",
            "a | b | c\nrm x > f",
            "a <<E\n  $(rm x)\nE",
            "a <<E\n`rm x`\nE",
            "a <<E; rm x\nE",
            "if then (; rm x",
        ];
        for line in lines {
            assert!(found(line).contains(&"rm x".to_owned()), "{line}");
        }
        assert_eq!(found("command rm -v x; command -v a"), ["command", "rm -v x", "command -v a"]);
    }

    #[test]
    fn deep_nesting_hides_no_command() {
        for opening in ["$(", "( ", "\"$(", "sudo ", "eval "] {
            let line = opening.repeat(10_000) + "rm x";
            assert!(found(&line).contains(&"rm x".to_owned()), "{opening}");
        }
    }

    #[test]
    fn a_quoted_text_is_read_back_whole_and_no_line_hangs_the_parser() {
        let mut random = fastrand::Rng::with_seed(6);
        let alphabet: Vec<char> = "a é'\"`$(){}<>&|;#\\\n-=".chars().collect();
        for _ in 0..5_000 {
            let text: String =
                (0..random.usize(1..24)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            commands(&text);
            assert_eq!(commands(&format!("a {}", quote(&text)))[0].words, ["a", &text]);
        }
        assert!(!commands(&"$(".repeat(100_000)).is_empty());
    }
}
