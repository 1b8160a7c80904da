//! The socket through which other processes reach a running session. Each side sends one JSON object a line.
//!
//! Most kernels cannot keep a sandboxed command from connecting to a socket, but all can keep it from reading a
//! file. So each command must carry a token, which is kept in a file in hakase's home.

pub mod wakeup;

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::config::Home;
use crate::messages::{Command, Digest, Response, SessionId};

/// The longest socket path on any system that we run on.
const MAX_PATH_BYTES: usize = 100;
const MAX_COMMAND_BYTES: u64 = 64 * 1024;

/// A session's listening socket. Only the session's owner may bind it.
pub struct Listener {
    socket: UnixListener,
    token: Digest,
}

/// A command as it is sent, together with the session's token.
#[derive(Serialize, Deserialize)]
struct WithToken<C> {
    #[serde(default)]
    token: String,
    #[serde(flatten)]
    command: C,
}

impl Listener {
    /// Replaces any old socket of the session with a new one, and writes a new token.
    pub fn bind(home: &Home, session: &SessionId) -> io::Result<Self> {
        let path = socket_path(home, session);
        remove_socket(home, session);
        let token = Digest::random()?;
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o600);
        options.open(token_path(home, session))?.write_all(token.as_str().as_bytes())?;
        let socket = UnixListener::bind(&ShortPath::to(&path)?.path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(Self { socket, token })
    }

    /// Waits for the next connection from our own user. File modes should keep other users out, but this does not
    /// depend on them.
    pub async fn accept(&self) -> io::Result<Connection> {
        loop {
            let (stream, _) = self.socket.accept().await?;
            if stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) {
                return Ok(Connection(BufReader::new(stream)));
            }
        }
    }

    /// Reads the connection's command. Fails unless it carries the right token.
    pub async fn command(&self, connection: &mut Connection) -> io::Result<Command> {
        let WithToken { token, command } = connection.read(MAX_COMMAND_BYTES).await?;
        // Hashes are compared, so that the time of the comparison says nothing about the token.
        let is_right = Digest::of(token.as_bytes()) == Digest::of(self.token.as_str().as_bytes());
        if is_right { Ok(command) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }
}

/// Removes the session's socket and its token.
pub fn remove_socket(home: &Home, session: &SessionId) {
    let _ = fs::remove_file(socket_path(home, session));
    let _ = fs::remove_file(token_path(home, session));
}

/// A connection that carries one command, and the responses to it.
pub struct Connection(BufReader<UnixStream>);

impl Connection {
    /// Connects to a running session, and sends it the command.
    pub async fn open(home: &Home, session: &SessionId, command: &Command) -> io::Result<Self> {
        let stream = UnixStream::connect(&ShortPath::to(&socket_path(home, session))?.path).await?;
        let mut connection = Self(BufReader::new(stream));
        let token = fs::read_to_string(token_path(home, session)).unwrap_or_default();
        connection.write(&WithToken { token, command }).await?;
        Ok(connection)
    }

    pub async fn response(&mut self) -> io::Result<Response> {
        self.read(u64::MAX).await
    }

    pub async fn respond(&mut self, response: &Response) -> io::Result<()> {
        self.write(response).await
    }

    /// Resolves when the other end goes away.
    pub async fn closed(&mut self) {
        while matches!(self.0.read(&mut [0; 64]).await, Ok(1..)) {}
    }

    async fn read<T: DeserializeOwned>(&mut self, limit: u64) -> io::Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(limit).read_until(b'\n', &mut line).await?;
        Ok(serde_json::from_slice(&line)?)
    }

    async fn write(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }
}

fn socket_path(home: &Home, session: &SessionId) -> PathBuf {
    home.run_file(session, "sock")
}

fn token_path(home: &Home, session: &SessionId) -> PathBuf {
    home.run_file(session, "token")
}

/// A name for a socket that fits in a socket address, however deep the home folder lies.
struct ShortPath {
    path: PathBuf,
    /// A long path leads through this, so it must last while the path is used.
    _shortcut: Option<Shortcut>,
}

impl ShortPath {
    fn to(socket: &Path) -> io::Result<Self> {
        match (socket.parent(), socket.file_name()) {
            (Some(folder), Some(name)) if socket.as_os_str().len() > MAX_PATH_BYTES => {
                let (short_name, shortcut) = shortcut_to(folder)?;
                Ok(Self { path: short_name.join(name), _shortcut: Some(shortcut) })
            }
            _ => Ok(Self { path: socket.to_owned(), _shortcut: None }),
        }
    }
}

#[cfg(target_os = "linux")]
type Shortcut = std::fs::File;
#[cfg(not(target_os = "linux"))]
type Shortcut = tempfile::TempDir;

/// Returns a short name for a folder, which is that of an open descriptor.
#[cfg(target_os = "linux")]
fn shortcut_to(folder: &Path) -> io::Result<(PathBuf, Shortcut)> {
    use std::os::fd::AsRawFd;
    let folder = Shortcut::open(folder)?;
    Ok((format!("/proc/self/fd/{}", folder.as_raw_fd()).into(), folder))
}

/// Returns a short name for a folder, which is that of a link in a temporary folder.
#[cfg(not(target_os = "linux"))]
fn shortcut_to(folder: &Path) -> io::Result<(PathBuf, Shortcut)> {
    let temporary = tempfile::tempdir_in("/tmp")?;
    let link = temporary.path().join("run");
    std::os::unix::fs::symlink(folder, &link)?;
    Ok((link, temporary))
}
