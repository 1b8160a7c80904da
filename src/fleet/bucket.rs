//! Reads and writes the bucket's objects, through the socket of `hakase-fleet`. Every call blocks.
//!
//! An object is compressed with gzip, whose checksum also shows damage. It holds a line of JSON, and then any further
//! bytes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::thread;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::journal;
use crate::messages::fleet::{Frame, Object, Request, Response};

/// The format of the objects, apart from the journal's rows in them.
const FORMAT: u32 = 1;
/// This many objects are fetched at once.
const PARALLEL_READS: usize = 16;

#[derive(Clone)]
pub struct Bucket {
    socket: PathBuf,
}

/// The line with which every object begins.
#[derive(Serialize, Deserialize)]
struct Header<Value> {
    format: u32,
    journal_format: u32,
    value: Value,
}

impl Bucket {
    pub fn at(socket: PathBuf) -> Self {
        Self { socket }
    }

    /// Sends a request that is not about an object.
    pub fn ask(&self, request: Request) -> Result<Response> {
        Ok(self.exchange(request, &[])?.0)
    }

    /// Returns an object's value and its further bytes, or `None` if there is no such object.
    pub(super) fn get<Value: DeserializeOwned>(&self, key: &str) -> Result<Option<(Value, Vec<u8>)>> {
        let Some(stored) = self.get_bytes(key)? else { return Ok(None) };
        let mut contents = BufReader::new(GzDecoder::new(&stored[..]));
        let mut line = Vec::new();
        let mut rest = Vec::new();
        let read = contents.read_until(b'\n', &mut line).and_then(|_| contents.read_to_end(&mut rest));
        read.map_err(|cause| Error::damaged(key, cause))?;
        let header: Header<IgnoredAny> =
            serde_json::from_slice(&line).map_err(|cause| Error::damaged(key, cause))?;
        if header.format > FORMAT || header.journal_format > journal::CURRENT_FORMAT {
            return Err(Error::Newer { key: key.to_owned() });
        }
        let header: Header<Value> =
            serde_json::from_slice(&line).map_err(|cause| Error::damaged(key, cause))?;
        Ok(Some((header.value, rest)))
    }

    /// Fetches these objects, several at a time, and passes each to `take` in their order.
    pub(super) fn get_each<Value: DeserializeOwned + Send>(
        &self,
        keys: &[String],
        mut take: impl FnMut(&str, Option<(Value, Vec<u8>)>) -> Result<()>,
    ) -> Result<()> {
        for keys in keys.chunks(PARALLEL_READS) {
            thread::scope(|scope| {
                let reads = Vec::from_iter(keys.iter().map(|key| (key, scope.spawn(|| self.get(key)))));
                reads.into_iter().try_for_each(|(key, read)| {
                    take(key, read.join().unwrap_or_else(|panic| resume_unwind(panic))?)
                })
            })?;
        }
        Ok(())
    }

    pub(super) fn put(&self, key: &str, value: &impl Serialize, rest: &[u8]) -> Result<()> {
        self.exchange(Request::Put { key: key.to_owned() }, &encode(value, rest)?).map(drop)
    }

    /// Writes an object unless its key is taken, and returns whether it did. The value must hold something that no other
    /// writer's does: a write that was stored but answered with an error is sent again, and then finds its own key taken.
    pub(super) fn create(&self, key: &str, value: &impl Serialize, rest: &[u8]) -> Result<bool> {
        let bytes = encode(value, rest)?;
        match self.exchange(Request::Create { key: key.to_owned() }, &bytes)?.0 {
            Response::Exists => Ok(self.get_bytes(key)? == Some(bytes)),
            _ => Ok(true),
        }
    }

    pub(super) fn delete(&self, key: &str) -> Result<()> {
        self.ask(Request::Delete { key: key.to_owned() }).map(drop)
    }

    pub(super) fn list(&self, folder: &str, after: Option<String>) -> Result<Vec<Object>> {
        match self.ask(Request::List { folder: folder.to_owned(), after })? {
            Response::Objects(objects) => Ok(objects),
            _ => Err(Error::Socket(io::ErrorKind::InvalidData.into())),
        }
    }

    fn get_bytes(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let (response, bytes) = self.exchange(Request::Get { key: key.to_owned() }, &[])?;
        Ok((!matches!(response, Response::Missing)).then_some(bytes))
    }

    fn exchange(&self, request: Request, bytes: &[u8]) -> Result<(Response, Vec<u8>)> {
        let exchange = || {
            let mut stream = UnixStream::connect(&self.socket)?;
            stream.write_all(
                (serde_json::to_string(&Frame { message: request, length: bytes.len() })? + "\n").as_bytes(),
            )?;
            stream.write_all(bytes)?;
            let mut stream = BufReader::new(stream);
            let mut line = String::new();
            stream.read_line(&mut line)?;
            let Frame { message, length } = serde_json::from_str(&line)?;
            let mut bytes = vec![0; length];
            stream.read_exact(&mut bytes)?;
            Ok((message, bytes))
        };
        match exchange().map_err(Error::Socket)? {
            (Response::Failed(cause), _) => Err(Error::Service(cause)),
            answer => Ok(answer),
        }
    }
}

fn encode(value: &impl Serialize, rest: &[u8]) -> io::Result<Vec<u8>> {
    let mut line =
        serde_json::to_vec(&Header { format: FORMAT, journal_format: journal::CURRENT_FORMAT, value })?;
    line.push(b'\n');
    let mut object = GzEncoder::new(Vec::new(), Compression::fast());
    object.write_all(&line)?;
    object.write_all(rest)?;
    object.finish()
}
