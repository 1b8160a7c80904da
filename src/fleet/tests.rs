//! Tests the logs over a real socket, with a folder as the bucket.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;
use crate::config::Secrets;
use crate::messages::fleet::{Frame, Object, Request, Response};

struct Rig {
    folder: TempDir,
    log: Log,
}

impl Rig {
    /// Creates a log whose workspace is empty.
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [socket, objects, upload_folder] =
            ["socket", "bucket", "upload"].map(|name| folder.path().join(name));
        let listener = UnixListener::bind(&socket).unwrap();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| answer(stream, &objects)));
        let log = Log { bucket: Bucket::at(socket), name: "s".into() };
        fs::create_dir(&upload_folder).unwrap();
        let origin = Origin { pool: "default".to_owned(), repository: None };
        assert!(
            upload(&log, origin, Some((&upload_folder, Base::default())), &[], &Secrets::default(), 0)
                .unwrap()
        );
        Self { folder, log }
    }

    fn claim(&self, machine: &str) -> Result<Owner> {
        let root = self.folder.path().join(machine);
        fs::create_dir_all(&root).unwrap();
        Owner::claim(self.log.clone(), SessionFolder::lock(&root, &self.log.name)?, Secrets::default())
    }

    fn object(&self, within: &str) -> PathBuf {
        self.folder.path().join("bucket/sessions/s").join(within)
    }
}

fn answer(stream: UnixStream, objects: &Path) {
    let mut stream = BufReader::new(stream);
    let mut line = String::new();
    stream.read_line(&mut line).unwrap();
    let Frame { message, length } = serde_json::from_str(&line).unwrap();
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).unwrap();
    let mut body = Vec::new();
    let message = match message {
        Request::Get { key } => fs::read(objects.join(key))
            .map(|bytes| body = bytes)
            .map_or(Response::Missing, |()| Response::Done),
        Request::Create { key } if objects.join(&key).exists() => Response::Exists,
        Request::Create { key } | Request::Put { key } => {
            fs::create_dir_all(objects.join(&key).parent().unwrap()).unwrap();
            fs::write(objects.join(key), bytes).map(|()| Response::Done).unwrap()
        }
        Request::List { folder, after } => {
            let files = fs::read_dir(objects.join(folder)).into_iter().flatten().flatten();
            let mut names = Vec::from_iter(files.map(|file| file.file_name().into_string().unwrap()));
            names.retain(|name| Some(name) > after.as_ref());
            names.sort();
            Response::Objects(names.into_iter().map(|name| Object { name, modified: 0 }).collect())
        }
        Request::Confirm => Response::Done,
        request => panic!("{request:?}"),
    };
    let line = serde_json::to_string(&Frame { message, length: body.len() }).unwrap() + "\n";
    let _ = stream.get_mut().write_all(&[line.as_bytes(), &body].concat());
}

/// Returns the mode and the contents of all that is in a folder.
fn contents(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let describe = |entry: ignore::DirEntry| {
        let path = entry.path();
        let target = fs::read_link(path).map(|target| target.into_os_string().into_encoded_bytes());
        let bytes = target.or_else(|_| fs::read(path)).unwrap_or_default();
        (
            path.strip_prefix(folder).unwrap().to_owned(),
            (path.symlink_metadata().unwrap().permissions().mode(), bytes),
        )
    };
    ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten().map(describe).collect()
}

#[test]
fn any_machine_gets_the_files_as_the_last_owner_has_left_them() {
    let rig = Rig::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut expected = None;
    for _ in 0..40 {
        let mut owner = rig.claim(["a", "b"][random.usize(..2)]).unwrap();
        let workspace = owner.folder().workspace();
        assert!(expected.is_none_or(|expected| expected == contents(&workspace)));
        for _ in 0..4 {
            let path = workspace.join(["x", "é %41\n", "x/y", "x/y/z"][random.usize(..4)]);
            // Many of these fail, as where a file stands in the place of a folder.
            let _ = match random.u8(..6) {
                0 => fs::create_dir_all(path),
                1 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
                2 => symlink("no/such/file", path),
                3 => fs::set_permissions(path, fs::Permissions::from_mode(0o750)),
                _ => fs::write(path, vec![random.u8(..); [0, 10, 200_000][random.usize(..3)]]),
            };
        }
        owner.release(None).unwrap();
        expected = Some(contents(&workspace));
    }
}

#[test]
fn an_owner_can_store_nothing_once_another_has_claimed() {
    let rig = Rig::new();
    let mut old = rig.claim("a").unwrap();
    let mut new = rig.claim("b").unwrap();
    assert!(matches!(old.ship_receipt("old", Receipt::default()), Err(Error::TakenOver)));
    new.ship_receipt("new", Receipt::default()).unwrap();
    assert_eq!(Vec::from_iter(rig.claim("c").unwrap().state().receipts.keys()), ["new"]);
}

#[test]
fn an_owner_stores_nothing_after_a_segment_that_has_failed() {
    let rig = Rig::new();
    let mut owner = rig.claim("a").unwrap();
    let [socket, moved] = ["socket", "moved"].map(|name| rig.folder.path().join(name));
    fs::rename(&socket, &moved).unwrap();
    assert!(owner.ship_receipt("lost", Receipt::default()).is_err());
    fs::rename(&moved, &socket).unwrap();
    assert!(owner.ship_receipt("later", Receipt::default()).is_err());
    assert!(rig.claim("b").unwrap().state().receipts.is_empty());
}

#[test]
fn a_restore_reads_only_what_follows_the_checkpoint() {
    let rig = Rig::new();
    let mut owner = rig.claim("a").unwrap();
    let database = rusqlite::Connection::open(owner.folder().home().database()).unwrap();
    database
        .execute_batch("INSERT INTO sessions VALUES ('s', '/', 'early', 'running', 1, 1, 0, 0, 0)")
        .unwrap();
    for number in 0..1_010 {
        owner.ship_receipt(&number.to_string(), Receipt::default()).unwrap();
    }
    fs::write(rig.object("log/000000000002"), "damaged").unwrap();
    let next = rig.claim("b").unwrap();
    let journal = crate::journal::Journal::open(&next.folder().home()).unwrap();
    assert_eq!(
        (next.state().receipts.len(), journal.session(&"s".into()).unwrap().title.as_str()),
        (1_010, "early")
    );
}

#[test]
fn a_log_with_a_gap_or_a_damaged_segment_is_not_claimed() {
    let rig = Rig::new();
    let mut owner = rig.claim("a").unwrap();
    for name in ["one", "two"] {
        owner.ship_receipt(name, Receipt::default()).unwrap();
    }
    let segment = rig.object("log/000000000002");
    let mut bytes = fs::read(&segment).unwrap();
    *bytes.iter_mut().nth_back(12).unwrap() ^= 1;
    fs::write(&segment, bytes).unwrap();
    assert!(matches!(rig.claim("b"), Err(Error::Damaged { .. })));
    fs::remove_file(&segment).unwrap();
    assert!(matches!(rig.claim("b"), Err(Error::Damaged { .. })));
    assert_eq!(fs::read_dir(rig.object("log")).unwrap().count(), 3);
}

#[test]
fn the_folder_of_another_log_of_the_same_name_is_not_reused() {
    let [old, new] = [Rig::new(), Rig::new()];
    let mut owner = old.claim("a").unwrap();
    fs::write(owner.folder().workspace().join("old"), "").unwrap();
    owner.release(None).unwrap();
    drop(owner);
    let owner = new.claim(old.folder.path().join("a").to_str().unwrap()).unwrap();
    assert_eq!((owner.state().next, owner.folder().workspace().join("old").exists()), (2, false));
}

#[test]
fn only_a_folder_that_nobody_uses_is_removed() {
    let rig = Rig::new();
    let root = rig.folder.path().join("a");
    let owner = rig.claim("a").unwrap();
    SessionFolder::remove_unused(&root, std::time::Duration::ZERO).unwrap();
    assert!(owner.folder().workspace().exists());
    drop(owner);
    SessionFolder::remove_unused(&root, std::time::Duration::from_secs(600)).unwrap();
    assert!(root.join("s/work").exists());
    SessionFolder::remove_unused(&root, std::time::Duration::ZERO).unwrap();
    assert!(!root.join("s").exists());
}
