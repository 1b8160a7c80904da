//! Serves the requests of one `hakase` process on a Unix socket.
//!
//! Whoever can ask here can approve a command, and an agent's commands run as the same user. So only that one process is
//! answered.

use std::convert::Infallible;
use std::path::PathBuf;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::protocol::{Frame, Request, Response};

pub struct Socket {
    pub path: PathBuf,
    listener: UnixListener,
    _folder: TempDir,
}

impl Socket {
    pub fn bind() -> Result<Self> {
        // The path of a socket is short, and TMPDIR may not be.
        let folder = tempfile::Builder::new().prefix("hakase-fleet-").tempdir_in("/tmp")?;
        let path = folder.path().join("socket");
        Ok(Self { listener: UnixListener::bind(&path)?, path, _folder: folder })
    }

    /// Answers the process with this id, many requests at once.
    pub async fn serve<Answer>(
        &self,
        peer: i32,
        answer: impl Fn(Request, Vec<u8>) -> Answer,
    ) -> Result<Infallible>
    where
        Answer: Future<Output = Result<(Response, Vec<u8>)>>,
    {
        let mut exchanges = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    let (stream, _) = accepted?;
                    if stream.peer_cred().is_ok_and(|credentials| credentials.pid() == Some(peer)) {
                        exchanges.push(exchange(stream, &answer));
                    }
                }
                // A peer that has gone needs no answer.
                Some(_) = exchanges.next() => {}
            }
        }
    }
}

async fn exchange<Answer>(stream: UnixStream, answer: &impl Fn(Request, Vec<u8>) -> Answer) -> Result<()>
where
    Answer: Future<Output = Result<(Response, Vec<u8>)>>,
{
    let mut stream = BufReader::new(stream);
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    let Frame { message, length } = serde_json::from_str(&line)?;
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await?;
    let (message, bytes) = answer(message, bytes)
        .await
        .unwrap_or_else(|error| (Response::Failed(format!("{error:#}")), Vec::new()));
    stream
        .write_all((serde_json::to_string(&Frame { message, length: bytes.len() })? + "\n").as_bytes())
        .await?;
    Ok(stream.write_all(&bytes).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn ask(served: i32) -> String {
        let socket = Socket::bind().unwrap();
        let ask = async {
            let mut stream = UnixStream::connect(&socket.path).await.unwrap();
            // A stranger's connection may be closed before or after this write.
            let _ = stream.write_all(b"{\"message\": \"Confirm\", \"length\": 0}\n").await;
            let mut answer = String::new();
            let _ = stream.read_to_string(&mut answer).await;
            answer
        };
        tokio::select! {
            answer = ask => answer,
            Err(error) = socket.serve(served, async |_, _| Ok((Response::Done, Vec::new()))) => panic!("{error}"),
        }
    }

    #[tokio::test]
    async fn only_the_named_process_is_answered() {
        assert!(ask(std::process::id() as i32).await.contains("Done"));
        assert_eq!(ask(1).await, "");
    }
}
