//! The slash commands.

use super::app::{App, Focus, Overlay};
use super::block::Block;
use super::markdown::{Code, code_blocks};
use super::picker::Picker;
use super::protocol::{Choice, PickerKind, Suggestion, UiRequest};
use super::text::ColorRole;
use crate::messages::StopCause;
use crate::messages::text::{clip, count, did_you_mean, one_line};

/// How many of the latest answers the copy picker lists.
const MAX_COPYABLE_ANSWERS: usize = 20;

/// A slash command that is built into the TUI.
pub struct Command {
    pub name: &'static str,
    /// How the help describes the arguments. If this is empty, the command takes none.
    pub arguments: &'static str,
    pub about: &'static str,
    run: fn(&mut App, &str) -> Result<(), String>,
}

const fn command(
    name: &'static str,
    arguments: &'static str,
    about: &'static str,
    run: fn(&mut App, &str) -> Result<(), String>,
) -> Command {
    Command { name, arguments, about, run }
}

pub const COMMANDS: &[Command] = &[
    command("help", "", "Show the keys and the commands", |app, _| app.open_overlay(Overlay::help())),
    command("agent", "[name]", "List the agents that files define, or work with one", |app, name| {
        app.send_request(UiRequest::UseAgent(name.into()))
    }),
    command("agents", "", "Read, steer, stop or restart an agent", agents),
    command("board", "[verb]", "Show or change the task board", |app, words| {
        app.send_request(UiRequest::Board(words.into()))
    }),
    command("clear", "", "The same as /new", |app, _| app.send_request(UiRequest::Open(None))),
    command("compact", "[focus]", "Sum up the conversation to free context", |app, focus| {
        app.send_request(UiRequest::Compact(focus.into()))
    }),
    command("copy", "[N|code]", "Copy the last answer, or a code block of it", copy),
    command("cron", "", "Show the scheduled jobs", |app, _| app.send_request(UiRequest::Jobs)),
    command("detach", "", "Leave, and let the daemon go on with the session", |app, _| {
        app.send_request(UiRequest::Detach)
    }),
    command("diff", "[N]", "Show what the session has changed, or turn N", diff),
    command("editor", "", "Write the prompt in $EDITOR", |app, _| {
        app.send_request(UiRequest::Edit(String::new()))
    }),
    command("fork", "[name]", "Go on in a copy of this session", |app, name| {
        app.send_request(UiRequest::Fork(name.into()))
    }),
    command("hooks", "", "Show the hooks", |app, _| app.send_request(UiRequest::Hooks)),
    command("inbox", "", "Open a session that waits for your answer", |app, _| {
        app.open_picker(PickerKind::Inbox, UiRequest::Inbox)
    }),
    command("jobs", "[N|stop N]", "List the background jobs, or read or stop one", |app, words| {
        app.send_request(UiRequest::BackgroundJobs(words.into()))
    }),
    command("knowledge", "[words]", "List or search the notes", |app, words| {
        app.send_request(UiRequest::Notes(words.into()))
    }),
    command("mcp", "", "Show the MCP servers and their state", |app, _| app.send_request(UiRequest::Servers)),
    command("memory", "[verb]", "List what is remembered, or add or forget", |app, words| {
        app.send_request(UiRequest::Memory(words.into()))
    }),
    command("model", "[name]", "Choose the model for the next turns", model),
    command("new", "", "Start a fresh session", |app, _| app.send_request(UiRequest::Open(None))),
    command("permissions", "[revoke]", "List or revoke this project's grants", |app, words| {
        app.send_request(UiRequest::Permissions(words.into()))
    }),
    command("plan", "[approve|edit]", "Only plan, or approve or edit the plan", |app, words| {
        app.send_request(UiRequest::Plan(words.into()))
    }),
    command("plugins", "", "Show the plugins", |app, _| app.send_request(UiRequest::Plugins)),
    command("summary", "", "Show what the session has really done", |app, _| {
        app.send_request(UiRequest::Report)
    }),
    command("resume", "", "Carry an unfinished turn on", |app, _| app.send_request(UiRequest::Resume(None))),
    command("rewind", "[N] [fork]", "List the steps, or go back to before step N", |app, words| {
        app.send_request(UiRequest::PreviewRewind(words.into()))
    }),
    command("rules", "", "Show the rule files that agents read", |app, _| app.send_request(UiRequest::Rules)),
    command("sessions", "", "Search and open earlier sessions", |app, _| {
        app.open_picker(PickerKind::Sessions, UiRequest::Sessions)
    }),
    command("skills", "", "List the skills; /NAME invokes one", |app, _| app.send_request(UiRequest::Skills)),
    command("status", "", "Show the session, model, sandbox, rules and cost", |app, _| {
        app.send_request(UiRequest::Status)
    }),
    command("stop", "", "Interrupt the turn, and end background jobs", stop),
    command("theme", "[name]", "Choose the colours", theme),
    command("undo", "[all] [N]", "Revert the last turn that changed files, or turn N", undo),
    command("usage", "", "Show tokens and cost by agent", |app, _| app.send_request(UiRequest::Usage)),
    command("quit", "", "Leave hakase", quit),
    command("exit", "", "The same as /quit", quit),
];

/// Returns the built-in command that the text invokes and its arguments, or an error if it has arguments that
/// the command does not take. Returns `None` for any other text, which may still invoke a skill.
pub fn parse(text: &str) -> Option<Result<(&'static Command, &str), String>> {
    // Several lines are a message that happens to begin like a command, unless they are a plan.
    let (name, arguments) =
        split_slash_command(text).filter(|(name, _)| *name == "plan" || !text.trim_end().contains('\n'))?;
    let command = COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name))?;
    Some(match command.arguments.is_empty() && !arguments.is_empty() {
        true => Err(format!("/{name} takes no words; begin with a space to send this as a message")),
        false => Ok((command, arguments)),
    })
}

/// Splits `/name arguments` into the name and the arguments. Returns `None` for an ordinary message,
/// including one that begins with a path.
pub fn split_slash_command(text: &str) -> Option<(&str, &str)> {
    let line = text.strip_prefix('/')?;
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    (!name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c)))
        .then(|| (name, arguments.trim()))
}

/// Returns the error message for a name that is neither a command nor one of these skills.
pub fn unknown_command_message<'a>(name: &str, skills: impl Iterator<Item = &'a str>) -> String {
    let hint = did_you_mean(name, skills.chain(COMMANDS.iter().map(|command| -> &'a str { command.name })));
    let hint = if hint.is_empty() { "; begin with a space to send this as a message" } else { &hint };
    format!("there is no command or skill /{}{hint}", clip(name, 40))
}

impl Command {
    pub fn suggestion(&self) -> Suggestion {
        Suggestion {
            name: self.name.to_owned(),
            arguments: self.arguments.to_owned(),
            about: self.about.to_owned(),
        }
    }

    pub fn run(&self, app: &mut App, arguments: &str) {
        if let Err(problem) = (self.run)(app, arguments) {
            app.show_error(problem);
        }
    }
}

impl App {
    /// Queues a request and returns `Ok`, so that a command can be written as one expression.
    fn send_request(&mut self, request: UiRequest) -> Result<(), String> {
        self.request(request);
        Ok(())
    }

    fn open_overlay(&mut self, overlay: Overlay) -> Result<(), String> {
        self.overlay = Some(overlay);
        Ok(())
    }

    /// Opens an empty picker, and requests its choices from the host.
    fn open_picker(&mut self, kind: PickerKind, request: UiRequest) -> Result<(), String> {
        self.request(request);
        self.open_overlay(Overlay::Picker(Picker::new(kind, None)))
    }

    /// Opens a picker that lists the latest answers and their code blocks.
    pub(super) fn open_copy_picker(&mut self) {
        let choice = |label: String, text: &str| Choice {
            label,
            detail: count(text.lines().count(), "line"),
            is_current: false,
            request: UiRequest::Copy(text.to_owned()),
        };
        let of_code = |Code { language, source }: Code| {
            let language = if language.is_empty() { "code" } else { &language };
            choice(format!("  {language}: {}", one_line(&source, 200)), &source)
        };
        let of_answer = |answer| {
            [choice(one_line(answer, 200), answer)]
                .into_iter()
                .chain(code_blocks(answer).into_iter().map(of_code))
        };
        let choices = self.answers().take(MAX_COPYABLE_ANSWERS).flat_map(of_answer).collect();
        self.overlay = Some(Overlay::Picker(Picker::new(PickerKind::Copy, Some(choices))));
    }

    /// Returns the answers in the transcript that is shown, the newest first.
    pub(super) fn answers(&self) -> impl Iterator<Item = &str> {
        self.agent().chat.blocks().rev().filter_map(|block| match block {
            Block::Answer(text) if !text.is_empty() => Some(text.as_str()),
            _ => None,
        })
    }
}

fn agents(app: &mut App, _: &str) -> Result<(), String> {
    app.focus_on(Focus::Agents);
    Ok(())
}

fn copy(app: &mut App, which: &str) -> Result<(), String> {
    let answer = app.answers().next().ok_or("there is no answer to copy yet")?;
    let blocks = code_blocks(answer);
    let code = match which {
        "" => return app.send_request(UiRequest::Copy(answer.to_owned())),
        "code" => blocks.last(),
        number => number.parse::<usize>().ok().and_then(|number| blocks.get(number.checked_sub(1)?)),
    };
    let missing = || {
        format!("the last answer has {}; ctrl+y lists what can be copied", count(blocks.len(), "code block"))
    };
    app.send_request(UiRequest::Copy(code.ok_or_else(missing)?.source.clone()))
}

fn diff(app: &mut App, turn: &str) -> Result<(), String> {
    let turn = (!turn.is_empty())
        .then(|| turn.parse())
        .transpose()
        .map_err(|_| "/diff takes a turn's number, counted from 1")?;
    app.send_request(UiRequest::Diff(turn))
}

fn model(app: &mut App, name: &str) -> Result<(), String> {
    if name.is_empty() {
        app.open_picker(PickerKind::Models, UiRequest::Models)
    } else {
        app.send_request(UiRequest::UseModel(name.into()))
    }
}

fn stop(app: &mut App, _: &str) -> Result<(), String> {
    if !app.session_view.is_running() && app.session_view.jobs.is_empty() && app.busy.is_none() {
        app.show_flash(ColorRole::Muted, "nothing is running".to_owned());
    }
    app.send_request(UiRequest::Stop)
}

fn theme(app: &mut App, name: &str) -> Result<(), String> {
    if !name.is_empty() {
        return app.send_request(UiRequest::UseTheme(name.to_lowercase()));
    }
    let choices = app.themes.all.iter().map(|theme| Choice {
        label: theme.name.clone(),
        detail: theme.about.clone(),
        is_current: app.themes.is_chosen(&theme.name),
        request: UiRequest::UseTheme(theme.name.clone()),
    });
    app.open_overlay(Overlay::Picker(Picker::new(PickerKind::Themes, Some(choices.collect()))))
}

/// Runs `/undo`, which takes `all`, a turn's number, or both in either order.
fn undo(app: &mut App, arguments: &str) -> Result<(), String> {
    const USAGE: &str = "/undo takes one turn's number (counted from 1), \"all\", or both; \
                         \"all\" also reverts changes that may be your own";
    let mut all = false;
    let mut turn = None;
    for word in arguments.split_whitespace() {
        match word.parse::<usize>() {
            Ok(number @ 1..) if turn.is_none() => turn = Some(number),
            _ if word.trim_start_matches('-') == "all" => all = true,
            _ => return Err(USAGE.to_owned()),
        }
    }
    app.send_request(UiRequest::PreviewUndo { all, turn })
}

fn quit(app: &mut App, _: &str) -> Result<(), String> {
    app.send_request(UiRequest::Quit(StopCause::User))
}
