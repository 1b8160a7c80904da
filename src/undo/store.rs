//! Stores the contents of files and reads them back. They are kept in undo's database, in a file beside it, or
//! among git's objects.

use std::fs::{self, File};
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};

use super::version::{self, Contents, Version};
use crate::config::Home;
use crate::journal::snapshots::{Form, SnapshotTx, Snapshots};
use crate::journal::{self, hash_file};
use crate::messages::{CallId, Digest};
use crate::workspace::git::{ObjectId, ObjectStore};
use crate::workspace::open_no_follow;

/// Contents that are ready to be stored.
pub struct Payload {
    pub digest: Digest,
    pub size: u64,
    form: Form,
    bytes: Vec<u8>,
    temp_file: Option<TempFile>,
}

/// A temporary file, which is removed when this is dropped unless it has been renamed.
struct TempFile(PathBuf);

impl Drop for TempFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The place where one workspace's contents are stored, with the key that encrypts them.
pub struct Store {
    pub database: PathBuf,
    key_file: PathBuf,
    key: OnceLock<LessSafeKey>,
}

impl Store {
    pub fn new(home: &Home, workspace: &Path) -> Self {
        Self {
            database: Snapshots::file(home, workspace),
            key_file: home.keys().join("undo"),
            key: OnceLock::new(),
        }
    }

    /// Encrypts a small file's contents for the database. Any file may hold a secret, which must not show in a
    /// backup or a bug report that leaves `keys/` out.
    pub fn pack(&self, mut bytes: Vec<u8>) -> io::Result<Payload> {
        let digest = Digest::of(&bytes);
        let size = bytes.len() as u64;
        let sealed =
            self.key()?.seal_in_place_append_tag(nonce(&digest.to_string()), Aad::empty(), &mut bytes);
        sealed.map_err(|_| io::Error::other("it cannot be encrypted"))?;
        Ok(Payload { digest, size, form: Form::Encrypted, bytes, temp_file: None })
    }

    /// Copies a large file into the folder beside the database. The copy is hashed, and not the original, which may
    /// change meanwhile.
    pub fn pack_large(&self, path: &Path) -> io::Result<Payload> {
        let folder = Snapshots::large_files(&self.database);
        Home::create_private(&folder)?;
        let temp_file = TempFile(folder.join(format!("draft-{}", CallId::random())));
        let size = io::copy(&mut open_no_follow(path)?, &mut create_private(&temp_file.0)?)?;
        Ok(Payload {
            digest: hash_file(&temp_file.0)?,
            size,
            form: Form::File,
            bytes: Vec::new(),
            temp_file: Some(temp_file),
        })
    }

    /// Stores a payload, unless the same contents are there already.
    pub fn put(&self, tx: &SnapshotTx, payload: &Payload) -> journal::Result<()> {
        let name = payload.digest.to_string();
        if tx.put_contents(&name, payload.form, &payload.bytes, payload.size)?
            && let Some(TempFile(temp_file)) = &payload.temp_file
        {
            let path = temp_file.with_file_name(name);
            fs::rename(temp_file, &path).map_err(|source| journal::Error::File { path, source })?;
        }
        Ok(())
    }

    /// Returns the encryption key, and creates its file on first use.
    fn key(&self) -> io::Result<&LessSafeKey> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        if !self.key_file.exists() {
            // Of two processes that get here at once, only one can make the link.
            let temp_file = TempFile(self.key_file.with_extension(CallId::random().as_str()));
            Home::create_private(temp_file.0.parent().unwrap_or(&temp_file.0))?;
            let mut file = create_private(&temp_file.0)?;
            file.write_all(Digest::random()?.to_string().as_bytes())?;
            file.sync_all()?;
            let _ = fs::hard_link(&temp_file.0, &self.key_file);
        }
        let key = UnboundKey::new(&CHACHA20_POLY1305, digest(&SHA256, &fs::read(&self.key_file)?).as_ref());
        let key = key.map_err(|_| io::Error::other("undo's key cannot be used"))?;
        Ok(self.key.get_or_init(|| LessSafeKey::new(key)))
    }
}

/// Reads the contents of versions back.
pub struct Retriever<'a> {
    store: &'a Store,
    tx: SnapshotTx<'a>,
    /// The folders of git objects to look in.
    object_folders: Vec<PathBuf>,
    opened: OnceLock<Vec<ObjectStore>>,
}

impl<'a> Retriever<'a> {
    pub fn new(store: &'a Store, tx: SnapshotTx<'a>, object_folders: Vec<PathBuf>) -> Self {
        Self { store, tx, object_folders, opened: OnceLock::new() }
    }

    pub fn open(&self, version: &Version) -> io::Result<Box<dyn Read>> {
        let missing = || io::Error::other("its snapshot cannot be read");
        let bytes = match &version.contents {
            _ if version.is_folder() => Vec::new(),
            Contents::Reference(value) => format!("{value}\n").into(),
            Contents::Uncopied { .. } => return Err(missing()),
            Contents::InGit { blob, size } => {
                version::checked_out(self.blob(*blob).ok_or_else(missing)?, *size)
            }
            Contents::Stored(digest) => match self.tx.contents(digest).ok().flatten().ok_or_else(missing)? {
                (Form::Plain, bytes) => bytes,
                (Form::Encrypted, mut bytes) => {
                    let opened = self.store.key()?.open_in_place(nonce(digest), Aad::empty(), &mut bytes);
                    opened.map_err(|_| missing())?.to_vec()
                }
                (Form::File, _) => {
                    return Ok(Box::new(File::open(
                        Snapshots::large_files(&self.store.database).join(digest),
                    )?));
                }
            },
        };
        Ok(Box::new(Cursor::new(bytes)))
    }

    pub fn read(&self, version: &Version) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(version).ok()?.read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    fn blob(&self, id: ObjectId) -> Option<Vec<u8>> {
        let open = || self.object_folders.iter().filter_map(|folder| ObjectStore::open(folder, id)).collect();
        self.opened.get_or_init(open).iter().find_map(|objects| objects.read(id))
    }
}

/// Derives the nonce from the digest of the contents, so that only the same contents ever get the same nonce.
fn nonce(name: &str) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce.copy_from_slice(&digest(&SHA256, name.as_bytes()).as_ref()[..NONCE_LEN]);
    Nonce::assume_unique_for_key(nonce)
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}
