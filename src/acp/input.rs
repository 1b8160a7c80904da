//! Turns what an editor sends into what the service takes: a prompt's blocks, and the editor's MCP servers.

use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource, HttpHeader, McpServer};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Url;
use serde_json::{Map, Value, json};

use super::editor::{Result, invalid};
use crate::service::{AttachedFile, FileSource, Service, UserInput};

/// Returns the message that these blocks make up. Each file is named at its place in the text.
///
/// A linked file is attached if the agent could read it too. Any other link, as to a folder or a page, is only named.
pub fn user_input(service: &Service, workspace: &Path, blocks: Vec<ContentBlock>) -> Result<UserInput> {
    let mut input = UserInput::default();
    let mut was_text = false;
    for block in blocks {
        let is_text = matches!(block, ContentBlock::Text(_));
        let (words, file) = match block {
            ContentBlock::Text(block) => (block.text, None),
            ContentBlock::Image(image) => {
                let name = format!("image {}", input.files.len() + 1);
                let source = decode(&image.data, &name)?;
                (format!("[{name}]"), Some(AttachedFile { name, source }))
            }
            ContentBlock::ResourceLink(link) => {
                let name = name_of(&link.uri, workspace);
                let source = FileSource::InWorkspace(name.clone());
                let file = AttachedFile { name: name.clone(), source };
                let can_be_attached = service.check_attachment(workspace, file.clone()).is_ok();
                (format!("@{name}"), can_be_attached.then_some(file))
            }
            ContentBlock::Resource(embedded) => {
                let (uri, source) = match embedded.resource {
                    EmbeddedResourceResource::TextResourceContents(text) => {
                        (text.uri, FileSource::Bytes(text.text.into_bytes().into()))
                    }
                    EmbeddedResourceResource::BlobResourceContents(blob) => {
                        let source = decode(&blob.blob, "a file")?;
                        (blob.uri, source)
                    }
                    _ => return Err(invalid("a resource must have text or a blob")),
                };
                let name = name_of(&uri, workspace);
                (format!("@{name}"), Some(AttachedFile { name, source }))
            }
            _ => return Err(invalid("a prompt takes text, images and files, and no audio")),
        };
        let is_set_apart = input.text.is_empty()
            || input.text.ends_with(char::is_whitespace)
            || words.starts_with(char::is_whitespace);
        if !is_set_apart {
            input.text.push(if is_text && was_text { '\n' } else { ' ' });
        }
        input.text += &words;
        input.files.extend(file);
        was_text = is_text;
    }
    if input.text.trim().is_empty() {
        return Err(invalid("the prompt is empty"));
    }
    Ok(input)
}

fn decode(data: &str, name: &str) -> Result<FileSource> {
    let bytes =
        BASE64_STANDARD.decode(data).map_err(|error| invalid(format!("{name} is not base64: {error}")))?;
    Ok(FileSource::Bytes(bytes.into()))
}

/// Returns the name by which the agent can open a resource. The lines of a selection, as in `#L3:9`, stay with it.
fn name_of(uri: &str, workspace: &Path) -> String {
    let as_file =
        |url: Url| Some((url.to_file_path().ok()?, url.fragment().map(|lines| format!("#{lines}"))));
    let Some((path, lines)) = Url::parse(uri).ok().filter(|url| url.scheme() == "file").and_then(as_file)
    else {
        return uri.to_owned();
    };
    let inside = |path: &Path| path.strip_prefix(workspace).ok().map(PathBuf::from);
    let shown = inside(&path).or_else(|| inside(&path.canonicalize().ok()?));
    let shown = shown.filter(|shown| !shown.as_os_str().is_empty()).unwrap_or(path);
    format!("{}{}", shown.display(), lines.unwrap_or_default())
}

/// Returns the editor's servers in the form of the setting `mcpServers`.
pub fn mcp_servers(servers: &[McpServer]) -> Map<String, Value> {
    let remote = |kind: &str, url: &str, headers: &[HttpHeader]| {
        let headers = Map::from_iter(headers.iter().map(|header| (header.name.clone(), json!(header.value))));
        json!({"type": kind, "url": url, "headers": headers})
    };
    let entry = |server: &McpServer| match server {
        McpServer::Http(server) => Some((server.name.clone(), remote("http", &server.url, &server.headers))),
        McpServer::Sse(server) => Some((server.name.clone(), remote("sse", &server.url, &server.headers))),
        McpServer::Stdio(server) => {
            let env = Map::from_iter(
                server.env.iter().map(|variable| (variable.name.clone(), json!(variable.value))),
            );
            Some((server.name.clone(), json!({"command": server.command, "args": server.args, "env": env})))
        }
        _ => None,
    };
    servers.iter().filter_map(entry).collect()
}
