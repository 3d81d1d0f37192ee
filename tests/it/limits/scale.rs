//! Ten times the usual load, round after round. Memory after the first rounds stays where it is.

use std::net::TcpStream;

use super::nano::{ask, nano_server, wait_for_queue};
use super::{KIB, MIB, capped, log_in, read_until, start_node};
use crate::support::{BuiltInPool, Folder, Process, eventually, hashloom};

/// Does `round` twice to fill the buffers, and then `rounds` times more. `slack_mib` allows for
/// what is in hand at the moment of measuring.
#[track_caller]
fn assert_flat(
    process: &mut Process,
    (rounds, slack_mib): (usize, usize),
    mut round: impl FnMut(&mut Process),
) {
    let mut peak_after = |rounds| {
        (0..rounds).for_each(|_| round(process));
        process.usage().peak_kib as usize
    };
    let (early, late) = (peak_after(2), peak_after(rounds));
    println!("{} MiB, then {} MiB", early / KIB, late / KIB);
    assert!(late < early + slack_mib * KIB, "{early} KiB became {late} KiB");
}

#[test]
fn thirty_pools_all_stay_connected_through_their_jobs() {
    let arguments = ["-a", "sha256d", "--difficulty", "1", "--job-interval", "0.1"];
    let (pool, folder) = (BuiltInPool::start("127.0.0.1:0", &arguments), Folder::new());
    let tables = String::from_iter((0..30).map(|n| format!("{{url='{}',user='{n}'}},", pool.url)));
    let config = folder.write("rig.toml", format!("pool=[{tables}]"));
    let mut miner =
        capped(&hashloom(&["-c", &config, "-a", "sha256d", "-d", "cpu", "-t", "1", "-P"]));
    (0..30).for_each(|_| drop(miner.wait_for_line("mining.authorize")));
    assert_flat(&mut miner, (6, 8), |miner| {
        (0..150).for_each(|_| drop(miner.wait_for_line("mining.notify")));
    });
    assert!(!miner.stderr().contains("is down"));
}

#[test]
#[ignore = "takes a while, since a debug build is slow to read hex"]
fn a_template_of_4_mb_at_every_tip_is_let_go() {
    let folder = Folder::new();
    let mut miner = Process::spawn(&mut folder.miner(
        "sha256d",
        &start_node(4 * MIB),
        "coinbase_script = '51'",
    ));
    // Keeping each block's transactions would take 50 MiB.
    assert_flat(&mut miner, (25, 32), |miner| drop(miner.wait_for_line("accepted block")));
}

#[test]
#[ignore = "needs a limit of over 1,100 open files"]
fn a_thousand_miners_come_get_their_jobs_and_go() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let arguments = ["pool", "--listen", "127.0.0.1:0", "--difficulty", "1", "--job-interval", "1"];
    let mut pool = capped(&hashloom(&arguments));
    let address = pool.wait_for_line("listening on").split_once("://").unwrap().1.to_owned();
    assert_flat(&mut pool, (4, 8), |pool| {
        let mut miners =
            Vec::from_iter((0..1000).map(|n| log_in(&address, &n.to_string()).unwrap()));
        assert!(miners.iter_mut().all(|miner| read_until(miner, "mining.notify").is_some()));
        drop(miners);
        eventually("the hang-ups", || (pool.usage().descriptors < 100).then_some(()));
    });
}

#[test]
#[ignore = "needs a limit of over 1,100 open files"]
fn a_thousand_nano_requests_wait_and_leave() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (mut server, address) = nano_server();
    assert_flat(&mut server, (4, 8), |_| {
        let waiting = Vec::from_iter((0..1000).map(|_| TcpStream::connect(&address).unwrap()));
        waiting.iter().enumerate().for_each(|(root, stream)| ask(stream, root));
        wait_for_queue(&address, waiting.len());
        drop(waiting);
        wait_for_queue(&address, 0);
    });
}
