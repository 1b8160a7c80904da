//! The slash commands.

use super::app::{App, Focus, Overlay};
use super::block::Block;
use super::markdown::{Code, code_blocks};
use super::picker::Picker;
use super::protocol::{Choice, PickerKind, Suggestion, UiRequest};
use super::text::ColorRole;
use crate::messages::StopCause;
use crate::messages::text::{clip, count, did_you_mean, one_line};

/// How many answers back the chooser of `/copy` goes.
const ANSWERS_OFFERED: usize = 20;

pub struct Command {
    pub name: &'static str,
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
    command("help", "", "Show the keys and the commands", |app, _| app.show(Overlay::help())),
    command("agents", "", "Read, steer, stop or restart an agent", agents),
    command("board", "[verb]", "Show or change the task board", |app, words| {
        app.ask_for(UiRequest::Board(words.into()))
    }),
    command("compact", "[focus]", "Sum up the conversation to free context", |app, focus| {
        app.ask_for(UiRequest::Compact(focus.into()))
    }),
    command("copy", "[N|code]", "Copy the last answer, or a code block of it", copy),
    command("cron", "", "Show the scheduled jobs", |app, _| app.ask_for(UiRequest::Jobs)),
    command("detach", "", "Leave, and let the daemon go on with the session", |app, _| {
        app.ask_for(UiRequest::Detach)
    }),
    command("editor", "", "Write the prompt in $EDITOR", |app, _| {
        app.ask_for(UiRequest::Edit(String::new()))
    }),
    command("fork", "[name]", "Go on in a copy of this session", |app, name| {
        app.ask_for(UiRequest::Fork(name.into()))
    }),
    command("knowledge", "[words]", "List or search the notes", |app, words| {
        app.ask_for(UiRequest::Notes(words.into()))
    }),
    command("mcp", "", "Show the MCP servers and their state", |app, _| app.ask_for(UiRequest::Servers)),
    command("model", "[name]", "Choose the model for the next turns", model),
    command("new", "", "Start a fresh session", |app, _| app.ask_for(UiRequest::Open(None))),
    command("permissions", "[revoke]", "List or revoke this project's grants", |app, words| {
        app.ask_for(UiRequest::Permissions(words.into()))
    }),
    command("resume", "", "Carry an unfinished turn on", |app, _| app.ask_for(UiRequest::Resume(None))),
    command("rules", "", "Show the rule files that agents read", |app, _| app.ask_for(UiRequest::Rules)),
    command("sessions", "", "Search and open earlier sessions", |app, _| {
        app.choose(PickerKind::Sessions, UiRequest::Sessions)
    }),
    command("skills", "", "List the skills; /NAME invokes one", |app, _| app.ask_for(UiRequest::Skills)),
    command("stop", "", "Interrupt the turn, and end background jobs", stop),
    command("theme", "[name]", "Choose the colours", theme),
    command("undo", "[all]", "Revert the latest turn that changed files", undo),
    command("usage", "", "Show tokens and cost by agent", |app, _| app.ask_for(UiRequest::Usage)),
    command("quit", "", "Leave hakase", quit),
    command("exit", "", "The same as /quit", quit),
];

/// `None` if the text is no command of ours. It may still invoke a skill.
pub fn parse(text: &str) -> Option<Result<(&'static Command, &str), String>> {
    let (name, arguments) = slashed(text).filter(|_| !text.trim_end().contains('\n'))?;
    let command = COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name))?;
    Some(match command.arguments.is_empty() && !arguments.is_empty() {
        true => Err(format!("/{name} takes no words; begin with a space to send this as a message")),
        false => Ok((command, arguments)),
    })
}

/// The name after the `/`, and the rest. `None` for a message, such as one that begins with a path.
pub fn slashed(text: &str) -> Option<(&str, &str)> {
    let line = text.strip_prefix('/')?;
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    (!name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)))
        .then(|| (name, arguments.trim()))
}

/// For a name that is neither a command nor one of these skills.
pub fn unknown<'a>(name: &str, skills: impl Iterator<Item = &'a str>) -> String {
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
            app.complain(problem);
        }
    }
}

impl App {
    fn ask_for(&mut self, wish: UiRequest) -> Result<(), String> {
        self.wish(wish);
        Ok(())
    }

    fn show(&mut self, overlay: Overlay) -> Result<(), String> {
        self.overlay = Some(overlay);
        Ok(())
    }

    fn choose(&mut self, topic: PickerKind, wish: UiRequest) -> Result<(), String> {
        self.wish(wish);
        self.show(Overlay::Chooser(Picker::new(topic, None)))
    }

    pub(super) fn offer_copies(&mut self) {
        let offer = |label: String, text: &str| Choice {
            label,
            detail: count(text.lines().count(), "line"),
            is_current: false,
            wish: UiRequest::Copy(text.to_owned()),
        };
        let of_code = |Code { language, source }: Code| {
            let language = if language.is_empty() { "code" } else { &language };
            offer(format!("  {language}: {}", one_line(&source, 200)), &source)
        };
        let of_answer = |answer| {
            [offer(one_line(answer, 200), answer)]
                .into_iter()
                .chain(code_blocks(answer).into_iter().map(of_code))
        };
        let choices = self.answers().take(ANSWERS_OFFERED).flat_map(of_answer).collect();
        self.overlay = Some(Overlay::Chooser(Picker::new(PickerKind::Copy, Some(choices))));
    }

    /// In the transcript that is shown, the newest first.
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
        "" => return app.ask_for(UiRequest::Copy(answer.to_owned())),
        "code" => blocks.last(),
        number => number.parse::<usize>().ok().and_then(|number| blocks.get(number.checked_sub(1)?)),
    };
    let missing = || {
        format!("the last answer has {}; ctrl+y lists what can be copied", count(blocks.len(), "code block"))
    };
    app.ask_for(UiRequest::Copy(code.ok_or_else(missing)?.source.clone()))
}

fn model(app: &mut App, name: &str) -> Result<(), String> {
    if name.is_empty() {
        app.choose(PickerKind::Models, UiRequest::Models)
    } else {
        app.ask_for(UiRequest::UseModel(name.into()))
    }
}

fn stop(app: &mut App, _: &str) -> Result<(), String> {
    if !app.session_view.is_running() && app.session_view.jobs == 0 && app.busy.is_none() {
        app.say(ColorRole::Muted, "nothing is running".to_owned());
    }
    app.ask_for(UiRequest::Stop)
}

fn theme(app: &mut App, name: &str) -> Result<(), String> {
    if !name.is_empty() {
        return app.ask_for(UiRequest::UseTheme(name.to_lowercase()));
    }
    let choices = app.themes.all.iter().map(|theme| Choice {
        label: theme.name.clone(),
        detail: theme.about.clone(),
        is_current: app.themes.is_chosen(&theme.name),
        wish: UiRequest::UseTheme(theme.name.clone()),
    });
    app.show(Overlay::Chooser(Picker::new(PickerKind::Themes, Some(choices.collect()))))
}

fn undo(app: &mut App, scope: &str) -> Result<(), String> {
    match scope.trim_start_matches('-') {
        scope @ ("" | "all") => app.ask_for(UiRequest::Undo { all: !scope.is_empty(), is_confirmed: false }),
        _ => Err("/undo takes only \"all\", which also reverts changes that may be your own".to_owned()),
    }
}

fn quit(app: &mut App, _: &str) -> Result<(), String> {
    app.ask_for(UiRequest::Quit(StopCause::User))
}
