//! Gives an interactive session the prompts and the resources of its MCP servers.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::InteractiveSession;
use crate::mcp::{Prompt, Server, Servers};
use crate::service::{AttachedFile, Error, FileSource, Result, UserInput};

/// How long a menu waits for a server's list.
const LISTING_WAIT: Duration = Duration::from_secs(2);
const READING_WAIT: Duration = Duration::from_secs(30);

/// The MCP servers of an interactive session. A resource is named `SERVER:URI`.
#[derive(Clone)]
pub struct SessionServers(Servers);

impl InteractiveSession {
    pub fn servers(&self) -> SessionServers {
        SessionServers(self.host.mcp_servers())
    }

    /// Replaces each attachment that names a resource with what the server gives for it.
    pub(super) async fn read_resources(&self, input: &mut UserInput) -> Result<()> {
        let servers = self.servers();
        let mut files = Vec::new();
        for file in std::mem::take(&mut input.files) {
            let resource = if let FileSource::InWorkspace(name) = &file.source {
                servers.resource_named(name)
            } else {
                None
            };
            let Some((server, uri)) = resource else {
                files.push(file);
                continue;
            };
            let output = timeout(READING_WAIT, server.read_resource(uri))
                .await
                .unwrap_or_else(|_| Err("did not answer".to_owned()));
            let output = output.map_err(|problem| {
                Error::Attachment(format!(
                    "{} cannot be read: the MCP server \"{}\" {problem}",
                    file.name, server.settings.name
                ))
            })?;
            let text = Some(output.text.into_bytes()).filter(|text| !text.is_empty());
            let attach = |bytes: Vec<u8>| AttachedFile {
                name: file.name.clone(),
                source: FileSource::Bytes(bytes.into()),
            };
            files.extend(text.into_iter().chain(output.images).map(attach));
        }
        input.files = files;
        Ok(())
    }
}

impl SessionServers {
    /// Returns the prompts of the servers that answer in time, each with its slash command.
    pub async fn prompts(&self) -> Vec<(String, Prompt)> {
        let list = async |server: &Server| {
            let prompts = timeout(LISTING_WAIT, server.prompts()).await.ok()?.ok()?;
            let command = |prompt: Prompt| (server.qualify(&prompt.name), prompt);
            Some(Vec::from_iter(prompts.into_iter().map(command)))
        };
        let lists: Vec<_> = self.0.running().map(|server| list(server)).collect();
        join_all(lists).await.into_iter().flatten().flatten().collect()
    }

    /// Returns the names of the resources of the servers that answer in time.
    pub async fn resources(&self) -> Vec<String> {
        let list = async |server: &Server| {
            let resources = timeout(LISTING_WAIT, server.resources()).await.ok()?.ok()?;
            Some(Vec::from_iter(
                resources
                    .iter()
                    .filter(|resource| !resource.is_template)
                    .map(|resource| server.qualify(&resource.uri)),
            ))
        };
        let lists: Vec<_> = self.0.running().map(|server| list(server)).collect();
        join_all(lists).await.into_iter().flatten().flatten().collect()
    }

    pub fn is_prompt(&self, command: &str) -> bool {
        self.0.iter().any(|server| server.settings.prompt_in(command).is_some())
    }

    pub fn is_resource(&self, name: &str) -> bool {
        self.resource_named(name).is_some()
    }

    fn resource_named<'a>(&self, name: &'a str) -> Option<(&Server, &'a str)> {
        self.0.iter().find_map(|server| Some((&**server, name.strip_prefix(&server.qualify(""))?)))
    }
}
