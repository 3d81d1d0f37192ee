//! The longest chains over the longest header, whose kernels have over 600,000 statements.

use std::process::Command;

use super::{assert_peak_is_within_limit, capped, longest_chain};
use crate::support::{Folder, Process, device, hashloom};
use crate::tools::driver::build_stand_in;

/// The stages that give the most code for their bytes.
const HEAVIEST: [&str; 2] = ["sha3-512", "luffa-512"];

fn demo(folder: &Folder, stage: &str, device: &str) -> Command {
    let chain = longest_chain(stage);
    let config =
        format!("[algorithms.longest]\nchain = '{chain}'\nheader_bytes = 1024\nnonce_offset = 0");
    let config = folder.write("longest.toml", config);
    let mut command = hashloom(&["demo", "-c", &config, "-a", "longest", "-d", device, "-t", "1"]);
    command.args(["--log-level", "debug", "--tune", "rate", "--shares", "1000000"]);
    command
}

#[test]
fn the_longest_chains_are_mined_within_the_memory() {
    let mine = |stage| {
        let folder = Folder::new();
        let mut miner = Process::spawn(&mut demo(&folder, stage, device()));
        miner.wait_for_line("compiled longest");
        miner.wait_for_line("accepted a share");
        if device() != "cpu" {
            // It goes on to compile a rival, beside the kernel in use.
            miner.wait_for_line("compiled longest");
        }
        assert_peak_is_within_limit(&miner, &format!("16 stages of {stage}"));
    };
    // Side by side, since a card's driver takes a minute over each kernel.
    std::thread::scope(|scope| {
        for stage in HEAVIEST {
            scope.spawn(move || mine(stage));
        }
    });
}

/// A real driver takes up to 120 MiB while hashloom's own compiler is at work.
#[test]
#[ignore = "takes a while, since each kernel is traced three times"]
fn printing_the_longest_chains_leaves_room_for_a_driver() {
    let (folder, driver) = (Folder::new(), build_stand_in(&["-DCOMPILES", "-DDEAD"]));
    for stage in HEAVIEST {
        let mut miner =
            capped(demo(&folder, stage, "cuda:0").env("LD_LIBRARY_PATH", driver.path()));
        miner.wait_for_line("compiled longest");
        let peak_mib = miner.usage().peak_kib >> 10;
        println!("16 stages of {stage}, without a driver: {peak_mib} MiB");
        assert!(peak_mib < 256 - 120, "{stage}: {peak_mib} MiB");
    }
}
