//! Blocks on disk, one to a file: a line of JSON, and a line of hex. docs/pools.md has the format.
//! Everything here blocks. Other rigs may use the same folder, so any file may vanish at any time.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::block::{Block, Hash256};
use super::rpc::MAX_REPLY_BYTES;
use crate::state::{PARTIAL, write_durably};

const FORMAT: u64 = 1;
pub(super) const MAX_FOLDER_BYTES: u64 = 256 << 20;
pub(super) const MAX_FILES: usize = 100;
const MAX_LABEL_BYTES: u64 = 4096;
/// A partial file of this age is what a crash left, not another rig's work.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const WAITING: &str = "block";
const REJECTED: &str = "rejected";

/// What says where a block belongs.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct Label {
    /// The address of the node that it was mined on, without secrets.
    pub node: String,
    /// The call that submits it.
    pub method: String,
    pub height: u32,
    pub parent: Hash256,
}

#[derive(Deserialize, Serialize)]
struct FirstLine {
    format: u64,
    #[serde(flatten)]
    label: Label,
    bytes: usize,
    #[serde(with = "hex")]
    sha256: [u8; 32],
}

impl FirstLine {
    fn read(file: impl BufRead) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }

        let mut line = Vec::new();
        file.take(MAX_LABEL_BYTES).read_until(b'\n', &mut line)?;
        match serde_json::from_slice(&line) {
            Ok(Version { format }) if format > FORMAT => Err(io::Error::other(format!(
                "it has format {format}, which needs a newer hashloom than this one"
            ))),
            _ => serde_json::from_slice(&line)
                .ok()
                .filter(|line: &Self| line.bytes <= MAX_REPLY_BYTES)
                .ok_or_else(damaged),
        }
    }
}

fn damaged() -> io::Error {
    io::Error::other("it is damaged")
}

/// `None` if the file has gone.
fn read<T>(
    path: &Path,
    rest: impl FnOnce(FirstLine, BufReader<File>) -> io::Result<T>,
) -> Result<Option<T>, String> {
    let outcome = File::open(path).map(BufReader::new).and_then(|mut file| {
        let line = FirstLine::read(&mut file)?;
        rest(line, file)
    });
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|error| {
            format!("the saved block {} is not sent, and is left as it is: {error}", path.display())
        }),
    }
}

/// Fails if the bytes are not the ones that were saved.
pub(super) fn load(path: &Path) -> Result<Option<Block>, String> {
    read(path, |line, file| {
        let mut digits = Vec::new();
        file.take(2 * line.bytes as u64).read_to_end(&mut digits)?;
        let bytes =
            hex::decode(digits).ok().filter(|bytes| Sha256::digest(bytes)[..] == line.sha256);
        Ok(Block { own: bytes.ok_or_else(damaged)?.into(), shared: Bytes::new() })
    })
}

/// Our files in `folder` with their details, oldest first.
fn files(folder: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
    files.retain(|(path, details)| {
        details.is_file() && [WAITING, REJECTED, PARTIAL].iter().any(|kind| is(path, kind))
    });
    files.sort_by(|one, other| one.0.cmp(&other.0));
    files
}

fn is(path: &Path, kind: &str) -> bool {
    path.extension().is_some_and(|extension| extension == kind)
}

fn label(path: &Path) -> Result<Option<Label>, String> {
    read(path, |line, _| Ok(line.label))
}

/// The blocks that wait, oldest first, each with its label or its problem.
pub(super) fn list(folder: &Path) -> Vec<(PathBuf, Result<Label, String>)> {
    let paths: Vec<_> =
        files(folder).into_iter().map(|file| file.0).filter(|path| is(path, WAITING)).collect();
    let newest = &paths[paths.len().saturating_sub(MAX_FILES)..];
    newest.iter().filter_map(|path| Some((path.clone(), label(path).transpose()?))).collect()
}

/// Finds out whether a block could be saved.
pub(super) fn probe(folder: &Path) -> Result<(), String> {
    let path = folder.join(format!("{:016x}.{PARTIAL}", fastrand::u64(..)));
    let written = fs::create_dir_all(folder).and_then(|()| fs::write(&path, "probe"));
    let _ = fs::remove_file(&path);
    written.map_err(|error| format!("cannot write in {}: {error}", folder.display()))
}

/// Names sort by age, and no two rigs choose the same.
pub(super) fn new_path(folder: &Path, label: &Label) -> PathBuf {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    folder.join(format!("{time:013}-{}-{:08x}.{WAITING}", label.height, fastrand::u32(..)))
}

/// `displaced` is told of each undelivered block that is deleted to make room.
pub(super) fn save(
    path: &Path,
    label: &Label,
    block: &Block,
    displaced: impl Fn(&Path),
) -> Result<(), String> {
    let sha256 =
        Sha256::new().chain_update(&block.own).chain_update(&block.shared).finalize().into();
    let line = FirstLine { format: FORMAT, label: label.clone(), bytes: block.len(), sha256 };
    let line = serde_json::to_string(&line).map_err(|error| error.to_string())? + "\n";
    let size = (line.len() + 2 * block.len() + 1) as u64;
    make_room(path.parent().unwrap_or(path), size, label, displaced)?;
    let write = |file: &mut File| {
        file.write_all(line.as_bytes())?;
        block.hex().try_for_each(|piece| file.write_all(piece.as_bytes()))?;
        file.write_all(b"\n")
    };
    write_durably(path, write).map_err(|error| format!("cannot write {}: {error}", path.display()))
}

/// Deletes what is of no use, and then the oldest blocks of the newcomer's own node, whose chain
/// has moved on. Those of other nodes, and files that cannot be read, are not ours to judge.
fn make_room(
    folder: &Path,
    size: u64,
    newcomer: &Label,
    displaced: impl Fn(&Path),
) -> Result<(), String> {
    let mut files = files(folder);
    let (mut count, mut total) =
        (files.len() + 1, size + files.iter().map(|file| file.1.len()).sum::<u64>());
    files.sort_by_key(|(path, _)| is(path, WAITING));
    let mut files = files.into_iter();
    while count > MAX_FILES || total > MAX_FOLDER_BYTES {
        let (path, details) = files.next().ok_or_else(|| {
            let limit = MAX_FOLDER_BYTES >> 20;
            format!("{} is at its limit of {MAX_FILES} files or {limit} MiB", folder.display())
        })?;
        let age = details.modified().ok().and_then(|time| time.elapsed().ok());
        let may_go = match label(&path) {
            _ if is(&path, PARTIAL) => age > Some(ABANDONED_AFTER),
            Ok(Some(_)) if is(&path, REJECTED) => true,
            Ok(Some(label)) => label.node == newcomer.node && load(&path).is_ok(),
            Ok(None) | Err(_) => false,
        };
        if may_go && fs::remove_file(&path).is_ok() {
            (count, total) = (count - 1, total - details.len());
            if is(&path, WAITING) {
                displaced(&path);
            }
        }
    }
    Ok(())
}

pub(super) fn remove(path: &Path) -> Result<(), String> {
    unless_gone(fs::remove_file(path), "delete", path)
}

/// Where a block's file goes when it is rejected.
pub(super) fn rejected(path: &Path) -> PathBuf {
    path.with_extension(REJECTED)
}

/// The file stays for a person to look into, but is not sent again.
pub(super) fn mark_rejected(path: &Path) -> Result<(), String> {
    unless_gone(fs::rename(path, rejected(path)), "rename", path)
}

fn unless_gone(outcome: io::Result<()>, verb: &str, path: &Path) -> Result<(), String> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(format!("cannot {verb} {}, so it may be sent again: {error}", path.display()))
        }
        _ => Ok(()),
    }
}
