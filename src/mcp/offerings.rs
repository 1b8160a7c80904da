//! Lists what a server offers beside tools: its resources and its prompts. They are listed when somebody wants them, so
//! they cost nothing at the start.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{LiveConnection, Output, Server};
use crate::config::McpServer;
use crate::messages::text::one_line;

const MAX_ITEMS: usize = 10_000;
const MAX_PAGES: usize = 200;

pub struct Resource {
    /// The resource's address, or the template for such addresses.
    pub uri: String,
    pub is_template: bool,
    /// Its name and its description.
    pub about: String,
}

pub struct Prompt {
    pub name: String,
    pub description: String,
    /// The name of each argument, and whether it is required.
    pub arguments: Vec<(String, bool)>,
}

impl Prompt {
    /// Returns the arguments in the form `<required> [optional]`.
    pub fn argument_hint(&self) -> String {
        let hint = |(name, is_required): &(String, bool)| {
            if *is_required { format!("<{name}>") } else { format!("[{name}]") }
        };
        self.arguments.iter().map(hint).collect::<Vec<_>>().join(" ")
    }
}

/// Each error here completes a sentence that starts with the server's name.
impl Server {
    /// Returns the name under which the user finds one of this server's prompts or resources.
    pub fn qualify(&self, item: &str) -> String {
        format!("{}:{item}", McpServer::sanitize_name(&self.settings.name))
    }

    pub async fn resources(&self) -> Result<Vec<Resource>, String> {
        let listed = self.list_all("resources", "resources/list", "resources").await?;
        // Many servers that have resources do not know this request.
        let templates = self
            .list_all("resources", "resources/templates/list", "resourceTemplates")
            .await
            .unwrap_or_default();
        let resource = |item: &Value| {
            let uri = item["uri"].as_str().or(item["uriTemplate"].as_str())?.to_owned();
            let about = [&item["name"], &item["description"]]
                .into_iter()
                .filter_map(Value::as_str)
                .collect::<Vec<_>>();
            Some(Resource {
                uri,
                is_template: item["uri"].is_null(),
                about: one_line(&about.join(": "), 200),
            })
        };
        Ok(listed.iter().chain(&templates).filter_map(resource).collect())
    }

    pub async fn read_resource(&self, uri: &str) -> Result<Output, String> {
        match self.connection().await?.request("resources/read", json!({"uri": uri})).await? {
            result if result["resultType"] == "input_required" => {
                Err("has a question first; ask the agent to read it".to_owned())
            }
            result => Ok(Output::of(&result)),
        }
    }

    pub async fn prompts(&self) -> Result<Vec<Prompt>, String> {
        let argument =
            |argument: &Value| Some((argument["name"].as_str()?.to_owned(), argument["required"] == true));
        let prompt = |item: &Value| {
            Some(Prompt {
                name: item["name"].as_str()?.to_owned(),
                description: one_line(item["description"].as_str().unwrap_or_default(), 200),
                arguments: item["arguments"].as_array().into_iter().flatten().filter_map(argument).collect(),
            })
        };
        Ok(self.list_all("prompts", "prompts/list", "prompts").await?.iter().filter_map(prompt).collect())
    }

    async fn connection(&self) -> Result<LiveConnection<'_>, String> {
        self.ready().await.map_err(|reason| format!("is not available: {reason}"))
    }

    /// Fetches the pages of a list, whose items stand under `key`. A server that lacks the capability is not asked.
    async fn list_all(&self, capability: &str, method: &str, key: &str) -> Result<Vec<Value>, String> {
        let connection = self.connection().await?;
        let mut items = Vec::new();
        let mut params = json!({});
        let mut cursors = HashSet::new();
        while connection.declares(capability) && items.len() < MAX_ITEMS && cursors.len() < MAX_PAGES {
            let page = connection.request(method, params).await?;
            items.extend(page[key].as_array().into_iter().flatten().cloned());
            match page["nextCursor"].as_str() {
                Some(cursor) if !cursor.is_empty() && cursors.insert(cursor.to_owned()) => {
                    params = json!({"cursor": cursor})
                }
                _ => break,
            }
        }
        Ok(items)
    }
}
