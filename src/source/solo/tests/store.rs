//! The files of saved blocks: their format, and the bound on them.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::source::solo::block::{Block, Hash256};
use crate::source::solo::store::{self, Label, MAX_FILES, MAX_FOLDER_BYTES};

/// As hashloom first wrote it. Every later version has to read this.
const FORMAT_1: &str = concat!(
    r#"{"format":1,"node":"http://node:80","method":"submitblock","height":7,"#,
    r#""parent":"0707070707070707070707070707070707070707070707070707070707070707","bytes":3,"#,
    r#""sha256":"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}"#,
    "\n616263\n"
);

fn label(node: &str) -> Label {
    Label { node: node.into(), method: "submitblock".into(), height: 7, parent: Hash256([7; 32]) }
}

/// Returns how many undelivered blocks it displaced.
fn save(path: &Path, node: &str) -> Result<usize, String> {
    let (block, displaced) = (Block { own: "a".into(), shared: "bc".into() }, Cell::new(0));
    store::save(path, &label(node), &block, |_| displaced.update(|count| count + 1))?;
    Ok(displaced.get())
}

#[test]
fn format_1_is_written_and_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/1.block");
    save(&path, "http://node:80").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), FORMAT_1);
    assert_eq!(store::list(path.parent().unwrap()), [(path.clone(), Ok(label("http://node:80")))]);
    assert_eq!(store::load(&path).unwrap().unwrap().own, "abc");
}

#[test]
fn a_block_of_several_pieces_comes_back_whole() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut noise = |count| (0..count).map(|_| random.u8(..)).collect();
    let block = Block { own: noise(181), shared: noise((128 << 10) + 1) };
    let path = store::new_path(folder.path(), &label("node"));
    store::save(&path, &label("node"), &block, |_| {}).unwrap();
    assert!(store::load(&path).unwrap().unwrap().own == [block.own, block.shared].concat());
}

#[test]
fn room_is_made_from_rejected_blocks_and_then_from_the_same_nodes_oldest() {
    let folder = tempfile::tempdir().unwrap();
    let put = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::write(&path, text).map(|()| path).unwrap()
    };
    let kept: Vec<PathBuf> = vec![
        put("0.block", &FORMAT_1.replace("node:80", "other:80")),
        put("1.block", &FORMAT_1.replace("616263", "616264")),
        put("2.block", &FORMAT_1.replace(r#""format":1"#, r#""format":2"#)),
        put("3.rejected", "damaged"),
        put("4.partial", "another rig is writing this"),
    ];
    let (oldest, rejected) = (put("5.block", FORMAT_1), put("9.rejected", FORMAT_1));
    (kept.len() + 2..MAX_FILES)
        .for_each(|number| drop(put(&format!("6-{number}.block"), FORMAT_1)));

    assert_eq!(save(&folder.path().join("a.block"), "http://node:80"), Ok(0));
    assert!(oldest.exists() && !rejected.exists());
    assert_eq!(save(&folder.path().join("b.block"), "http://node:80"), Ok(1));
    assert!(!oldest.exists());
    let refusal = save(&folder.path().join("c.block"), "http://third:80").unwrap_err();
    assert!(refusal.contains("100 files"), "{refusal}");
    assert!(kept.iter().all(|path| path.exists()));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), MAX_FILES);
}

#[test]
fn the_folder_holds_256_mib() {
    for (spare_bytes, fits) in [(FORMAT_1.len(), true), (FORMAT_1.len() - 1, false)] {
        let folder = tempfile::tempdir().unwrap();
        let large = File::create(folder.path().join("0.block")).unwrap();
        large.set_len(MAX_FOLDER_BYTES - spare_bytes as u64).unwrap();
        assert_eq!(save(&folder.path().join("1.block"), "http://node:80").is_ok(), fits);
    }
}
