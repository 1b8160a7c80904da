//! Puts an MCP server's question to the user. A form becomes one question for each of its fields.

use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use crate::journal;
use crate::messages::CallId;
use crate::messages::text::{clip, one_line};
use crate::tools::{ToolContext, ToolError, UserQuestion};

const MAX_FIELDS: usize = 30;
const MAX_CHOICES_SHOWN: usize = 20;
/// How often a field is asked for, if the answers do not fit it.
const MAX_ATTEMPTS: usize = 3;
const DECLINE: &str = "Decline";
const SKIP: &str = "Skip";
const KEEP_DEFAULT: &str = "Keep the default";

/// One `elicitation/create` request.
pub struct Form<'a> {
    pub context: &'a ToolContext,
    pub server: &'a str,
    /// This tells the request apart from the others of its call.
    pub key: &'a str,
    pub request: &'a Value,
}

/// One field of a form.
struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
}

/// What has become of a field.
enum Filled {
    With(Value),
    Skipped,
    /// The whole form ends with this action.
    Abandoned(&'static str),
}

impl Form<'_> {
    /// Returns the reply for the server. A question that nobody answers is cancelled, and is never guessed.
    pub async fn fill_in(&self) -> Result<Value, ToolError> {
        let schema = &self.request["requestedSchema"];
        let properties = schema["properties"].as_object().filter(|fields| !fields.is_empty());
        let Some(properties) = properties else { return self.confirm().await };
        if properties.len() > MAX_FIELDS {
            return Ok(json!({"action": "decline"}));
        }
        let mut content = Map::new();
        for (name, field) in properties {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            match self.fill_field(&Field { name, schema: field, is_required }).await? {
                Filled::With(value) => _ = content.insert(name.clone(), value),
                Filled::Skipped => {}
                Filled::Abandoned(action) => return Ok(json!({"action": action})),
            }
        }
        Ok(json!({"action": "accept", "content": content}))
    }

    /// Asks for a yes or a no. That is all that an empty form needs, and also a page that the user must visit.
    async fn confirm(&self) -> Result<Value, ToolError> {
        let url = self.request["url"].as_str();
        let visit =
            url.map(|url| format!("\nIf you agree, open {} and answer afterwards.", one_line(url, 2_000)));
        let answer = self
            .ask("", visit.unwrap_or_default(), vec!["Accept".to_owned(), DECLINE.to_owned()], false)
            .await?;
        Ok(match answer.as_deref().map(parse_boolean) {
            Some(Some(true)) if url.is_none() => json!({"action": "accept", "content": {}}),
            Some(Some(true)) => json!({"action": "accept"}),
            Some(_) => json!({"action": "decline"}),
            None => json!({"action": "cancel"}),
        })
    }

    async fn fill_field(&self, field: &Field<'_>) -> Result<Filled, ToolError> {
        let default = field.schema.get("default");
        let mut choices: Vec<String> =
            field.options().into_iter().take(MAX_CHOICES_SHOWN).map(|(label, _)| label).collect();
        let fallback =
            if default.is_some() { Some(KEEP_DEFAULT) } else { (!field.is_required).then_some(SKIP) };
        // A number that the user types must not be taken for the number of a choice.
        let is_typed = choices.is_empty();
        let words: Vec<&str> = fallback.into_iter().chain([DECLINE]).collect();
        let mut text = format!("\n{}", field.describe());
        match is_typed {
            true => text += &format!(" Type it, or \"{}\".", words.join("\" or \"").to_lowercase()),
            false => choices.extend(words.into_iter().map(str::to_owned)),
        }
        let mut problem = String::new();
        for attempt in 0..MAX_ATTEMPTS {
            let key = format!("{} {attempt}", field.name);
            let Some(answer) =
                self.ask(&key, format!("{text}{problem}"), choices.clone(), field.is_list()).await?
            else {
                break;
            };
            let is = |word: &str| answer.trim().eq_ignore_ascii_case(word);
            match (field.parse(answer.trim()), default) {
                (Ok(value), _) if !is_typed => return Ok(Filled::With(value)),
                _ if is(DECLINE) => return Ok(Filled::Abandoned("decline")),
                (_, Some(default)) if is(KEEP_DEFAULT) || is("default") => {
                    return Ok(Filled::With(default.clone()));
                }
                _ if is(SKIP) && !field.is_required => return Ok(Filled::Skipped),
                (Ok(value), _) => return Ok(Filled::With(value)),
                (Err(expected), _) => {
                    problem =
                        format!("\n\"{}\" does not fit: it must be {expected}.", clip(answer.trim(), 60))
                }
            }
        }
        Ok(Filled::Abandoned("cancel"))
    }

    async fn ask(
        &self,
        part: &str,
        detail: String,
        choices: Vec<String>,
        multi_select: bool,
    ) -> Result<Option<String>, ToolError> {
        let message = clip(self.request["message"].as_str().unwrap_or_default().trim(), 2_000);
        let (answer, answered) = oneshot::channel();
        let question = UserQuestion {
            id: CallId::derived(&format!("{} {} {part}", self.context.id, self.key)),
            text: format!("The MCP server \"{}\" asks: {message}{detail}", self.server),
            choices,
            multi_select,
            answer,
        };
        let Some(questions) = &self.context.questions else { return Ok(None) };
        questions.send(question).map_err(|_| journal::Error::Closed)?;
        Ok(answered.await.map_err(|_| journal::Error::Closed)?)
    }
}

impl Field<'_> {
    fn is_list(&self) -> bool {
        self.schema["type"] == "array"
    }

    fn describe(&self) -> String {
        let title = self.schema["title"].as_str().unwrap_or(self.name);
        let description =
            self.schema["description"].as_str().map(|text| format!(": {}", text.trim_end_matches('.')));
        let default = self.schema.get("default").map(|value| format!(" (default: {value})"));
        one_line(&format!("{title}{}{}.", description.unwrap_or_default(), default.unwrap_or_default()), 500)
    }

    /// Returns the label and the value of each choice that the field offers.
    fn options(&self) -> Vec<(String, Value)> {
        let schema = if self.is_list() { &self.schema["items"] } else { self.schema };
        let label = |title: &Value, value: &Value| {
            one_line(title.as_str().or(value.as_str()).unwrap_or_default(), 100)
        };
        let list = |key: &str| schema[key].as_array().into_iter().flatten();
        let plain = list("enum")
            .enumerate()
            .map(|(index, value)| (label(&schema["enumNames"][index], value), value.clone()));
        let titled = list("oneOf")
            .chain(list("anyOf"))
            .map(|option| (label(&option["title"], &option["const"]), option["const"].clone()));
        match schema["type"] == "boolean" {
            true => vec![("Yes".to_owned(), true.into()), ("No".to_owned(), false.into())],
            false => plain.chain(titled).collect(),
        }
    }

    /// Converts an answer to the field's type. The error says what the answer must be.
    fn parse(&self, answer: &str) -> Result<Value, String> {
        let options = self.options();
        let pick = |word: &str| {
            let is_it = |text: &str| text.eq_ignore_ascii_case(word.trim());
            let found =
                options.iter().find(|(label, value)| is_it(label) || value.as_str().is_some_and(is_it));
            found.map(|(_, value)| value.clone()).ok_or("one of the choices".to_owned())
        };
        match self.schema["type"].as_str().unwrap_or_default() {
            "boolean" => parse_boolean(answer).map(Value::from).ok_or("yes or no".to_owned()),
            "array" => answer.split(if answer.contains(';') { ';' } else { ',' }).map(pick).collect(),
            _ if !options.is_empty() => pick(answer),
            "integer" => self.within_range(answer.parse::<i64>().ok().map(Value::from), "a whole number"),
            "number" => {
                self.within_range(answer.parse::<serde_json::Number>().ok().map(Value::from), "a number")
            }
            _ => {
                let shortest = self.schema["minLength"].as_u64().unwrap_or(0);
                let longest = self.schema["maxLength"].as_u64().unwrap_or(u64::MAX);
                match answer.chars().count() as u64 {
                    length if length < shortest => Err(format!("at least {shortest} characters long")),
                    length if length > longest => Err(format!("at most {longest} characters long")),
                    _ => Ok(answer.into()),
                }
            }
        }
    }

    fn within_range(&self, number: Option<Value>, kind: &str) -> Result<Value, String> {
        let number = number.ok_or(kind)?;
        match (self.schema["minimum"].as_f64(), self.schema["maximum"].as_f64()) {
            (Some(least), _) if number.as_f64() < Some(least) => Err(format!("at least {least}")),
            (_, Some(most)) if number.as_f64() > Some(most) => Err(format!("at most {most}")),
            _ => Ok(number),
        }
    }
}

fn parse_boolean(answer: &str) -> Option<bool> {
    match answer.trim().trim_end_matches(['.', '!']).to_lowercase().as_str() {
        "yes" | "y" | "true" | "ok" | "accept" | "done" => Some(true),
        "no" | "n" | "false" => Some(false),
        _ => None,
    }
}
