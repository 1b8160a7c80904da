//! A running `hakase serve`, and a client that can send it anything.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use super::{Rig, Running, wait_for};

pub struct Api {
    pub address: String,
    pub token: String,
    pub server: Running,
}

/// A response whose body has not been read yet.
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    body: BufReader<TcpStream>,
}

impl Rig {
    pub fn api(&self) -> Api {
        self.api_with(&[])
    }

    /// Starts a server with these further flags, and makes a token with all scopes.
    pub fn api_with(&self, flags: &[&str]) -> Api {
        let server = self.start(&[&["serve", "--listen", "0"], flags].concat());
        wait_for("the server's address", || server.printed().out.contains('\n'));
        let address = server.printed().out.trim().trim_start_matches("http://").to_owned();
        Api { address, token: self.token(&[]), server }
    }

    pub fn token(&self, scopes: &[&str]) -> String {
        let name = format!("token-{}", fastrand::u64(..));
        let scopes: Vec<String> = scopes.iter().map(|scope| format!("--scope={scope}")).collect();
        let mut arguments = vec!["token", "create", &name];
        arguments.extend(scopes.iter().map(String::as_str));
        self.run(&arguments).out.trim().to_owned()
    }
}

impl Api {
    /// Sends a request such as `GET /healthz`. These headers replace the usual ones, and an empty one is left out.
    /// HTTP/1.0 makes the body end with the connection.
    pub fn try_send(&self, request: &str, headers: &[(&str, &str)], body: &str) -> io::Result<Reply> {
        let bearer = format!("Bearer {}", self.token);
        let length = body.len().to_string();
        let usual =
            [("Host", self.address.as_str()), ("Authorization", &bearer), ("Content-Length", &length)];
        let usual = usual.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
        let lines = usual.chain(headers).filter(|(_, value)| !value.is_empty());
        let lines: String = lines.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut connection = TcpStream::connect(&self.address)?;
        connection.set_read_timeout(Some(Duration::from_secs(60)))?;
        connection.write_all(format!("{request} HTTP/1.0\r\n{lines}\r\n{body}").as_bytes())?;
        let mut body = BufReader::new(connection);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if body.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(Reply {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            head: head.to_lowercase(),
            body,
        })
    }

    pub fn send(&self, request: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        self.try_send(request, headers, body).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), &[], "").success()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).success()
    }

    pub fn try_post(&self, path: &str, body: Value) -> Reply {
        self.send(&format!("POST {path}"), &[], &body.to_string())
    }

    #[track_caller]
    pub fn wait_for_status(&self, session: &str, status: &str) {
        wait_for(status, || self.get(&format!("/v1/sessions/{session}"))["status"] == status);
    }

    /// Starts the session `s`, and waits until it has this status.
    #[track_caller]
    pub fn run_until(&self, status: &str) {
        self.post("/v1/sessions", serde_json::json!({"id": "s", "prompt": "go"}));
        self.wait_for_status("s", status);
    }
}

impl Reply {
    pub fn text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }

    /// Returns the JSON body, unless the server has died while it sent that.
    pub fn whole(self) -> Option<Value> {
        let body: Value = serde_json::from_reader(self.body).ok()?;
        assert!(self.status < 300, "{body}");
        Some(body)
    }

    #[track_caller]
    pub fn success(self) -> Value {
        let status = self.status;
        let text = self.text();
        assert!(status < 300, "{status}: {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Returns the status and the field of a problem document.
    #[track_caller]
    pub fn problem(self) -> (u16, String) {
        assert!(self.head.contains("application/problem+json"), "{}", self.head);
        let status = self.status;
        let problem: Value = serde_json::from_str(&self.text()).unwrap();
        assert!(
            problem["status"] == status
                && problem["detail"].as_str().is_some_and(|detail| !detail.is_empty())
        );
        (status, problem["field"].as_str().unwrap_or_default().to_owned())
    }

    /// Returns the next whole server-sent event, with its id if it has one.
    pub fn next_event(&mut self) -> Option<(Option<i64>, Value)> {
        let (mut id, mut data) = (None, None);
        for line in self.body.by_ref().lines().map_while(Result::ok) {
            match line.split_once(": ") {
                Some(("id", value)) => id = value.parse().ok(),
                Some(("data", value)) => data = serde_json::from_str(value).ok(),
                _ if line.is_empty() && data.is_some() => return Some((id, data?)),
                _ => {}
            }
        }
        None
    }

    /// Returns the stored events up to the next `finished`, or to the stream's end.
    pub fn turn(&mut self) -> Vec<(i64, Value)> {
        let mut events = Vec::new();
        while let Some((id, event)) = self.next_event() {
            let is_last = event["type"] == "finished";
            events.extend(id.map(|id| (id, event)));
            if is_last {
                break;
            }
        }
        events
    }
}
