//! Sends the user to a page for signing in, and waits for the browser to come back.
//!
//! The browser is redirected to a callback address on a loopback port of this process. A browser on another machine
//! cannot reach that port, so the user can also paste the address.

use std::io::{self, IsTerminal};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::{Context, Error, Result};
use crate::sandbox::KeeperPool;
use crate::ui::keyboard;

const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);
const MAX_REQUEST_BYTES: u64 = 64 * 1024;

/// Says whether an address is the callback of the sign-in that is under way.
type IsCallback<'a> = &'a dyn Fn(&Url) -> bool;

/// Shows the address at which the user signs in to `service`, and returns the callback address.
pub async fn sign_in(
    context: &Context,
    service: &str,
    url: &Url,
    listener: &TcpListener,
    is_callback: IsCallback<'_>,
) -> Result<Url> {
    eprintln!(
        "Continue with {service} at this address:\n\n{url}\n\nIf your browser is on another machine, it ends at a page \
         that does not load. Paste that page's address here."
    );
    if keyboard::is_interactive() && context.env.get("SSH_CONNECTION").is_none() {
        KeeperPool::new(&context.env, &context.secrets(context.home.path())).open_in_browser(url.as_str());
    }
    tokio::select! {
        callback = callback_from_browser(listener, is_callback) => Ok(callback?),
        callback = callback_from_paste(context, is_callback) => Ok(callback),
        () = tokio::time::sleep(TIME_LIMIT) => Err(Error::Failed("nobody signed in within 15 minutes; run this again".to_owned())),
    }
}

/// Waits until the browser requests the callback address. It serves connections concurrently, since a browser
/// opens spare ones on which it sends nothing.
async fn callback_from_browser(listener: &TcpListener, is_callback: IsCallback<'_>) -> io::Result<Url> {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => connections.push(answer_request(accepted?.0, is_callback)),
            Some(callback) = connections.next() => if let Some(callback) = callback {
                return Ok(callback);
            },
        }
    }
}

/// Answers one request. Returns its address if that is the sign-in's callback.
async fn answer_request(mut connection: TcpStream, is_callback: IsCallback<'_>) -> Option<Url> {
    let mut lines = BufReader::new((&mut connection).take(MAX_REQUEST_BYTES)).lines();
    let first_line = lines.next_line().await.ok()??;
    // Skip the headers.
    while !lines.next_line().await.ok()??.is_empty() {}
    let callback = Url::parse(&format!("http://127.0.0.1{}", first_line.split(' ').nth(1)?)).ok();
    let callback = callback.filter(|callback| is_callback(callback));
    let (status, text) = match callback {
        Some(_) => ("200 OK", "You can close this page, and go back to hakase."),
        None => ("400 Bad Request", "This is not the sign-in that hakase is waiting for."),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{text}",
        text.len()
    );
    let _ = connection.write_all(response.as_bytes()).await;
    callback
}

/// Waits until the user pastes the callback address. If standard input ends first, this never resolves, since
/// the browser may still call.
async fn callback_from_paste(context: &Context, is_callback: IsCallback<'_>) -> Url {
    while let Some(line) = next_line().await {
        // Some browsers leave the scheme out of an address that is copied.
        let address = line.trim().trim_matches(['"', '\'', '<', '>']).trim_start_matches("http://");
        match Url::parse(&format!("http://{address}")).ok().filter(|callback| is_callback(callback)) {
            Some(callback) => return callback,
            None => context.warn(
                "that is not where this sign-in ended; paste the whole address, from http://127.0.0.1 on",
            ),
        }
    }
    std::future::pending().await
}

async fn next_line() -> Option<String> {
    if io::stdin().is_terminal() {
        return keyboard::read_line().await;
    }
    tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok()).await.ok()?
}
