//! Tells the model at once when an edit has broken a file's syntax.
//!
//! JSON is parsed here. Python, JavaScript and shell scripts are given to the language's own parser, inside the
//! sandbox, if it is installed. None of the file's code is run.

use std::time::Duration;

use jsonc_parser::ParseOptions;
use serde::de::IgnoredAny;

use super::diagnostics;
use crate::documents;
use crate::messages::ToolResult;
use crate::messages::text::{is_in, one_line};
use crate::sandbox::shell::quote;
use crate::sandbox::{Exit, Network};
use crate::tools::exec::{Invocation, Shell, not_started};
use crate::tools::programs::Confined;
use crate::tools::{ToolContext, ToolError};

const MAX_BYTES: usize = 1 << 20;
const MAX_FILES: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(3);
const MESSAGE_CHARS: usize = 300;
/// The programs that read a JSON file with one of these in its path accept comments and trailing commas.
const LENIENT_JSON: [&str; 7] =
    ["tsconfig", "jsconfig", ".vscode", ".zed", "devcontainer", ".eslintrc", "deno.json"];

/// Each script reads the file that `$file` names. If it finds an error, it prints a line that begins with `line `.
const PYTHON: &str = r#"python3 -I -S -W ignore -c '
import sys
try:
    compile(sys.stdin.buffer.read().decode(), "", "exec", dont_inherit=True)
except SyntaxError as error:
    print("line %s: %s (Python %s.%s)" % (error.lineno, error.msg, *sys.version_info[:2]))
' < "$file""#;
const JAVASCRIPT: &str = r#"check() { node --input-type="$1" --check < "$file" 2>&1; }
check commonjs > /dev/null || check module | sed -n -e '1s/^.stdin.:/line /p' -e '/^SyntaxError/p'"#;
const SHELL: &str = r#"bash -O extglob -n < "$file" 2>&1 | sed -n -e '/warning:/d' -e 's/^bash: //p'"#;

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Json,
    JsonWithComments,
    Python,
    JavaScript,
    Shell,
}

/// The text of a file before and after an edit.
pub struct EditedFile {
    pub name: String,
    /// It is `None` if hakase has no parser for the file.
    language: Option<Language>,
    pub before: Option<String>,
    pub after: String,
}

impl EditedFile {
    /// Returns `None` if the file cannot be checked.
    pub fn of(name: &str, before: Option<&[u8]>, after: &[u8]) -> Option<Self> {
        let extension = name.rsplit_once('.').filter(|_| after.len() <= MAX_BYTES)?.1;
        let after = documents::decode(after).ok()?;
        let has_comments = || after.lines().any(|line| line.trim_start().starts_with(['/', '*']));
        let names_other_shell = || {
            let interpreter = after.lines().next().and_then(|line| line.strip_prefix("#!"));
            interpreter.is_some_and(|line| !line.split([' ', '/']).any(|word| is_in("sh bash dash", word)))
        };
        // A new file with such tags is a template.
        let is_template =
            before.is_none() && ["{%", "{{ ", "{{cookiecutter"].iter().any(|tag| after.contains(tag));
        let language = match extension {
            _ if is_template => None,
            "json" if LENIENT_JSON.iter().any(|part| name.contains(part)) || has_comments() => {
                Some(Language::JsonWithComments)
            }
            "json" | "ipynb" => Some(Language::Json),
            "py" | "pyi" => Some(Language::Python),
            // A new file may be in a dialect that Node does not know, such as JSX.
            "js" | "mjs" | "cjs" if before.is_some() => Some(Language::JavaScript),
            "sh" | "bash" if !names_other_shell() => Some(Language::Shell),
            _ => None,
        };
        let before = before.map(documents::decode).transpose().ok()?;
        Some(Self { name: name.to_owned(), language, before, after })
    }
}

/// Adds a note to the result for each file that had no syntax error before its edit, and has one now. A language server
/// is asked about the other files.
pub async fn add_errors(context: &ToolContext, mut result: ToolResult, files: Vec<EditedFile>) -> ToolResult {
    let mut others = Vec::new();
    for file in files.into_iter().take(MAX_FILES) {
        match new_syntax_error(context, &file).await {
            Some(error) => {
                result.text +=
                    &format!("\n[{} now has a syntax error: {}]", file.name, one_line(&error, MESSAGE_CHARS))
            }
            None => others.push(file),
        }
    }
    result.text += &diagnostics::describe_new_errors(context, others).await;
    result
}

async fn new_syntax_error(context: &ToolContext, file: &EditedFile) -> Option<String> {
    let error = first_error(context, file.language?, &file.after).await?;
    // A file that failed before may be a template, or in a newer version of its language.
    match &file.before {
        Some(before) if first_error(context, file.language?, before).await.is_some() => None,
        _ => Some(error),
    }
}

async fn first_error(context: &ToolContext, language: Language, text: &str) -> Option<String> {
    let script = match language {
        Language::Json => {
            // A file may hold one value on each line.
            let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
            return values.find_map(Result::err).map(|error| error.to_string());
        }
        Language::JsonWithComments => {
            let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
            return jsonc_parser::parse_to_ast(text, &Default::default(), &options)
                .err()
                .map(|error| error.to_string());
        }
        Language::Python => PYTHON,
        Language::JavaScript => JAVASCRIPT,
        Language::Shell => SHELL,
    };
    if !context.may_run_own_programs() {
        return None;
    }
    // The parser is found on the agent's PATH, where a command may have put anything, so it is treated as a command.
    let output = context.run_tracked("", Confined::Yes, run_parser(context, script, text)).await.ok()?;
    let is_jsx = language == Language::JavaScript && output.text.contains("Unexpected token '<'");
    (output.text.starts_with("line ") && !is_jsx).then_some(output.text)
}

async fn run_parser(context: &ToolContext, script: &str, text: &str) -> Result<ToolResult, ToolError> {
    let services = &context.services;
    let file =
        services.sandbox.exchange_file().and_then(|file| file.with_contents(text)).map_err(not_started)?;
    let command = format!("file={}\n{script}", quote(&file.name()));
    let invocation = Invocation {
        command: &command,
        args: &[],
        working_dir: ".",
        env: &Default::default(),
        is_check: false,
    };
    let mut spec =
        context.confine(invocation.process_spec(context, &Shell::of(context), "")?, Network::AsSet)?;
    spec.exchange_files.push(file.name().into());
    match tokio::time::timeout(TIMEOUT, services.keeper_pool.run(&spec)).await {
        Ok(Ok((Exit::Code(0), output))) => Ok(ToolResult::success(output)),
        _ => Ok(ToolResult::success("")),
    }
}
