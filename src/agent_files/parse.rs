//! Parses one agent's file. Markdown with front matter and TOML give the same fields, and unknown ones are ignored.

use std::borrow::Cow;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::{AgentFile, SearchFolder, permissions};
use crate::config::{DeclaredHook, OtherAgent, Owner, SetupFile, Trust, fill_variables, parse_toml};
use crate::documents::front_matter::{self, FrontMatter};
use crate::messages::text::{clip, head, one_line};
use crate::messages::{AgentDefinition, Hook, HookEvent, Role, Toolset};

const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;
/// The keys that have a meaning. A list or a quotation that is never closed in one of them makes the file unusable.
const KEYS: [&str; 9] = [
    "name",
    "description",
    "model",
    "tools",
    "disallowedTools",
    "toolsets",
    "permission",
    "skills",
    "mcpServers",
];

const NESTED_KEYS: [&str; 4] = ["tools", "permission", "hooks", "mcpServers"];

/// The fields of an agent's file.
pub(super) struct Fields<'a> {
    path: &'a Path,
    text: &'a str,
    source: Source<'a>,
}

enum Source<'a> {
    Markdown(FrontMatter<'a>),
    Toml(Value),
}

/// Parses an agent. The error names the file, the line and the cause.
pub(super) fn agent(
    path: &Path,
    text: &str,
    folder: &SearchFolder,
    trust: &Trust,
) -> Result<AgentFile, String> {
    let fields = Fields::parse(path, text)?;
    let description = one_line(&fields.text("description"), MAX_DESCRIPTION_CHARS);
    let name = name(&fields, folder)?;
    if description.is_empty() && folder.format != Some(OtherAgent::Opencode) {
        return Err(fields
            .problem("description", "it has no \"description\"; add one that says when to use the agent"));
    }
    // A plugin's hooks and servers are those that were shown when it was added, so its agents cannot bring more.
    let is_plugins = matches!(folder.owner, Owner::Plugin(_));
    let (mut servers, declared_servers) = if is_plugins { Default::default() } else { servers(&fields) };
    servers.extend(declared_servers.keys().cloned());
    let hooks = fields.get("hooks").to_json();
    let declares = !is_plugins && (hooks.is_object() || !declared_servers.is_empty());
    let declarations = declares.then(|| SetupFile {
        path: path.to_owned(),
        format: OtherAgent::Claude,
        owner: folder.owner.clone(),
        contents: json!({"hooks": hooks, "mcpServers": declared_servers}),
        text: text.to_owned(),
    });
    let hooks: Vec<DeclaredHook> =
        declarations.iter().flat_map(|file| DeclaredHook::all_in(file, trust)).collect();
    let definition = AgentDefinition {
        name,
        description,
        prompt: fill_variables(fields.prompt().trim(), &folder.owner.variables()),
        toolsets: toolsets(&fields)?,
        tool_rules: permissions::rules(&fields, &servers),
        model: Some(fields.text("model")).filter(|model| !model.is_empty()),
        max_steps: max_steps(&fields)?,
        skills: fields.get("skills").phrases(),
        servers,
        is_isolated: fields.text("isolation").eq_ignore_ascii_case("worktree"),
        hooks: hooks.iter().filter_map(DeclaredHook::runnable).flat_map(for_either_stop).collect(),
        ..AgentDefinition::default()
    };
    let is_offered = fields.text("mode") != "primary" && fields.get("disable").switch() != Some(true);
    Ok(AgentFile { definition, path: Some(path.to_owned()), is_offered, hooks, declarations })
}

impl<'a> Fields<'a> {
    fn parse(path: &'a Path, text: &'a str) -> Result<Self, String> {
        if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
            return Ok(Self { path, text, source: Source::Toml(parse_toml(path, text)?) });
        }
        let front_matter = FrontMatter::of(text);
        if front_matter.is_unclosed {
            return Err(format!(
                "{}:1: its front matter is never closed; add a line with ---",
                path.display()
            ));
        }
        let fields = Self { path, text, source: Source::Markdown(front_matter) };
        for key in KEYS {
            let front_matter::Value::Text(value) = fields.get(key) else { continue };
            for (opening, closing) in [('[', ']'), ('{', '}'), ('"', '"')] {
                if value.strip_prefix(opening).is_some_and(|rest| !rest.contains(closing)) {
                    return Err(fields.problem(key, &format!("the {opening} in \"{key}\" is never closed")));
                }
            }
        }
        Ok(fields)
    }

    /// Returns a key's value. Letter case and the separators in a key do not count.
    pub fn get(&self, key: &str) -> front_matter::Value {
        match &self.source {
            Source::Markdown(front_matter) if NESTED_KEYS.contains(&key) => front_matter.get_nested(key),
            Source::Markdown(front_matter) => front_matter.get(key),
            Source::Toml(table) => front_matter::Value::from_json(table).get(key),
        }
    }

    pub fn text(&self, key: &str) -> String {
        match &self.source {
            Source::Markdown(front_matter) => front_matter.text(key),
            Source::Toml(_) => self.get(key).text(),
        }
    }

    fn prompt(&self) -> Cow<'a, str> {
        match &self.source {
            Source::Markdown(front_matter) => front_matter.body().into(),
            Source::Toml(_) => [self.text("developer_instructions"), self.text("prompt")].concat().into(),
        }
    }

    /// Words a problem with the line of this key, or with the first line if the file lacks the key.
    fn problem(&self, key: &str, cause: &str) -> String {
        let key = key.to_lowercase();
        let index = self.text.lines().position(|line| line.trim_start().to_lowercase().starts_with(&key));
        format!("{}:{}: {cause}", self.path.display(), index.unwrap_or(0) + 1)
    }
}

/// Returns the agent's name, which must be fit for a command line. Only Claude Code requires the file to give one.
fn name(fields: &Fields, folder: &SearchFolder) -> Result<Role, String> {
    let mut name = fields.text("name");
    if name.is_empty() && folder.format != Some(OtherAgent::Claude) {
        name = fields.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    }
    let words =
        name.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-");
    let name = head(name.trim_start_matches(['-', '.']), MAX_NAME_CHARS);
    match &folder.owner {
        _ if name.is_empty() => Err(fields.problem("name", "it has no \"name\"; add one")),
        Owner::Plugin(plugin) => Ok(plugin.qualify(name).as_str().into()),
        _ if Role::orchestrator().is(name) => Ok("custom_orchestrator".into()),
        _ => Ok(name.into()),
    }
}

fn max_steps(fields: &Fields) -> Result<Option<u64>, String> {
    let Some(key) = ["maxTurns", "max_steps", "steps"].into_iter().find(|key| !fields.text(key).is_empty())
    else {
        return Ok(None);
    };
    let steps = fields.text(key).parse().ok().filter(|steps| *steps > 0);
    steps.map(Some).ok_or_else(|| fields.problem(key, &format!("\"{key}\" must be a whole number above 0")))
}

fn toolsets(fields: &Fields) -> Result<Option<Vec<Toolset>>, String> {
    let toolset = |name: &String| {
        let unknown = |_| fields.problem("toolsets", &format!("there is no toolset \"{}\"", clip(name, 60)));
        serde_json::from_value(name.to_lowercase().into()).map_err(unknown)
    };
    let names = fields.get("toolsets").words();
    (!names.is_empty()).then(|| names.iter().map(toolset).collect()).transpose()
}

/// Returns the servers that the file only names, and those that it declares.
fn servers(fields: &Fields) -> (Vec<String>, Map<String, Value>) {
    let mut named = Vec::new();
    let mut declared = Map::new();
    for item in fields.get("mcpServers").items() {
        match item.to_json() {
            Value::Object(servers) => declared.extend(servers),
            _ => named.extend(item.phrases()),
        }
    }
    (named, declared)
}

/// Returns the hook, and for a `Stop` hook also its twin, since the agent may run as the orchestrator or as a sub-agent.
fn for_either_stop(hook: &Hook) -> Vec<Hook> {
    match hook.event {
        HookEvent::Stop => vec![
            hook.clone(),
            Hook { event: HookEvent::SubagentStop, matcher: String::new(), ..hook.clone() },
        ],
        _ => vec![hook.clone()],
    }
}
