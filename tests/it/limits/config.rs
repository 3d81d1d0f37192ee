//! The limits on a config file, and the shapes that take the most memory to read or to run on.

use std::net::TcpListener;

use super::{
    KIB, MIB, around, assert_outcome, assert_peak_is_within_limit, capped, longest_chain, padded,
    repeated_within,
};
use crate::support::{Folder, device, hashloom, measured_algorithm};

const POOL: &str = "pool.url = '127.0.0.1:1'\n";
const RELOADED: &str = "reloaded the settings";
const TOO_MANY: &str = "than fit in 128 MiB";

/// As many items between `start` and `end` as the file has room for. Each is given a short name.
fn filled(start: &str, item: impl Fn(&str) -> String, end: &str) -> String {
    let mut text = start.to_owned();
    for item in (0..).map(|number| item(&format!("{number:x}"))) {
        if text.len() + item.len() + end.len() > MIB {
            break;
        }
        text += &item;
    }
    text + end
}

fn repeated(start: &str, item: &str, end: &str) -> String {
    repeated_within(MIB, start, item, end)
}

/// Has a miner at work read the file twice, so that it holds one copy while it reads the next.
fn assert_reloads(case: &str, text: &str, outcome: &str) {
    let folder = Folder::new();
    let config = folder.write("rig.toml", POOL);
    let mut command = hashloom(&["-c", &config, "-u", "me", "-d", device(), "-t", "1"]);
    let mut miner = capped(command.args(["-a", measured_algorithm()]));
    miner.wait_for_line("is down");
    folder.write("rig.toml", text);
    for _ in 0..2 {
        miner.signal("HUP");
        let line = miner.wait_for_line("reload");
        assert!(line.contains(outcome), "{case}: {line:.300}");
    }
    assert_peak_is_within_limit(&miner, &format!("a config file of {case}"));
}

#[test]
fn a_config_file_has_1_mib() {
    let folder = Folder::new();
    for (bytes, is_within) in around(MIB) {
        let config = padded("[[pool]]\nurl = 'pool.example:3333'\nuser = 'rig'\n", bytes);
        let check = hashloom(&["check", "-c", &folder.write("long.toml", config)]);
        assert_outcome(capped(&check), is_within, 2, "1 MiB");
    }
}

#[test]
fn a_list_has_1000_pools_even_if_they_fill_the_file() {
    let (folder, silent) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let pool = format!("{{url='{}'}},", silent.local_addr().unwrap());
    for pools in [1000, 1001, (MIB - 10) / pool.len()] {
        let config = folder.write("many.toml", format!("pool=[{}]", pool.repeat(pools)));
        let mut command = hashloom(&["-c", &config, "-u", "me", "-d", device(), "-t", "1"]);
        let mut miner = capped(command.args(["--status-interval", "1"]));
        miner.wait_for_line("H/s");
        assert_peak_is_within_limit(&miner, &format!("a file of {pools} pools"));
        let warning = format!("only the first 1000 pools are used, and {} more", pools - 1000);
        assert_eq!(miner.stderr().contains(&warning), pools > 1000);
    }
}

#[test]
#[ignore = "takes a while, since a debug build is slow to read TOML"]
fn a_file_of_many_small_parts_is_refused_or_read_within_the_memory() {
    let deep = format!("{{{}a=1}},", "a.".repeat(70));
    let (some_deep, algorithms) =
        (format!("x=[{}", deep.repeat(700)), format!("{POOL}[algorithms]\n"));
    let pools = format!("pool=[{}", "{url='127.0.0.1:1'},".repeat(1000));
    let node = "[pool]\nurl='http://127.0.0.1:1'\ncoinbase_script='51'\ntemplate_rules='";
    for (case, text, outcome) in [
        ("dotted keys", repeated("x=[", &deep, "]"), TOO_MANY),
        (
            "deep headings",
            filled("", |name| format!("[{name}{}]\n", ".a".repeat(70)), ""),
            TOO_MANY,
        ),
        ("deep arrays", repeated("x=[", "[[[[1]]]],", "]"), TOO_MANY),
        ("small tables", repeated("x=[", "{a=1},", "]"), TOO_MANY),
        ("open brackets", repeated("x=", "[", ""), "recurs"),
        ("tables and numbers", repeated(&some_deep, "1,", "]"), "unknown key `x`"),
        ("numbers", repeated(&format!("{POOL}devices=["), "0,", "]"), RELOADED),
        // Those past the first thousand are never dialled.
        ("pools", repeated(&pools, "{url='a:1'},", "]"), RELOADED),
        ("algorithms", filled(&algorithms, |name| format!("{name}.chain='bsl'\n"), ""), RELOADED),
        (
            "chains",
            filled(&algorithms, |name| format!("{name}.chain='bsl+bsl+bsl+bsl+bsl'\n"), ""),
            RELOADED,
        ),
        ("rules", repeated(node, "a,", "a'"), RELOADED),
        ("hosts", repeated(&format!("{POOL}pool.redirect_hosts='"), "a,", "a'"), RELOADED),
    ] {
        assert_reloads(case, &text, outcome);
    }
}

#[test]
#[ignore = "takes a while, since a debug build is slow to read TOML"]
fn a_long_value_is_not_multiplied() {
    let name = "n".repeat(300 * KIB);
    let aliased = format!("{POOL}[algorithms.{name}]\nchain='bsl'\naliases='");
    for (case, text) in [
        ("aliases", filled(&aliased, |alias| format!("{alias},"), "x'")),
        ("one password", filled(&format!("{POOL}pool.password='"), str::to_owned, "'")),
        ("one name for every pool", sharing_a_long_name()),
    ] {
        assert_reloads(case, &text, RELOADED);
    }
}

/// `check` takes the file, with a warning that has `cause` if the list is cut short.
fn assert_list_keeps(folder: &Folder, text: String, kept: usize, cause: Option<&str>) {
    let mut check = capped(&hashloom(&["check", "-c", &folder.write("rig.toml", text)]));
    assert!(check.wait().success());
    assert_eq!(check.stdout().matches("[[pool]]").count(), kept);
    let (log, warning) = (check.stderr(), format!("only the first {kept} pools are used"));
    let warning = log.lines().find(|line| line.contains(&warning));
    assert_eq!(warning.map(|line| line.contains(cause.unwrap())), cause.map(|_| true));
}

/// A full list whose pools all mine an algorithm with a name of 400 KiB.
fn sharing_a_long_name() -> String {
    let (pools, name) = ("{url='127.0.0.1:1'},".repeat(1000), "n".repeat(400 * KIB));
    format!("pool=[{pools}]\nalgorithm='{name}'\nalgorithms.{name}.chain='bsl'")
}

#[test]
fn a_full_list_may_share_the_longest_chain_but_is_cut_short_for_a_far_longer_name() {
    let (folder, pools) = (Folder::new(), "{url='a:1'},".repeat(1000));
    let longest = format!("pool=[{pools}]\nalgorithm='{}'", longest_chain("sha512-256"));
    assert_list_keeps(&folder, longest, 1000, None);
    assert_list_keeps(&folder, sharing_a_long_name(), 51, Some("over 20 MiB"));
}

#[test]
fn a_list_is_cut_short_where_its_passwords_pass_8_mib() {
    let folder = Folder::new();
    folder.write("long", "p".repeat(MIB));
    for (pools, is_within) in around(8) {
        let config = format!("pool=[{}]", "{url='a:1',password_file='long'},".repeat(pools));
        assert_list_keeps(&folder, config, 8, (!is_within).then_some("over 8 MiB"));
    }
}

#[test]
#[ignore = "takes a while, since a debug build is slow to read PEM"]
fn the_longest_files_of_authorities_cut_a_list_short_and_reloads_forget_them() {
    let (folder, silent) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    folder.certify("localhost");
    let authority = std::fs::read_to_string(folder.path("ca.pem")).unwrap();
    let longest = folder.write("longest.pem", repeated_within(16 * MIB, "", &authority, ""));
    let write = |reload: usize| {
        let pool = |number: usize| {
            let (url, name) = (silent.local_addr().unwrap(), format!("{reload}-{number}.pem"));
            std::fs::hard_link(&longest, folder.path(&name)).unwrap();
            format!("{{url='stratum+ssl://{url}',tls_ca='{name}'}},")
        };
        folder.write("rig.toml", format!("pool=[{}]", String::from_iter((0..12).map(pool))))
    };
    let mut miner = capped(&hashloom(&["-c", &write(0), "-u", "me", "-d", "cpu", "-t", "1"]));
    miner.wait_for_line("only the first 2 pools are used, and 10 more are not: their tls_ca");
    for reload in 1..if cfg!(debug_assertions) { 2 } else { 12 } {
        // A pool has read its file by the time that it begins the handshake.
        let _greeted = [(); 2].map(|()| silent.accept().unwrap().0.peek(&mut [0]));
        write(reload);
        miner.signal("HUP");
        miner.wait_for_line(RELOADED);
    }
    assert_peak_is_within_limit(&miner, "the longest tls_ca files");
}

#[test]
fn quick_reloads_that_replace_a_full_list_leave_nothing_behind() {
    let (folder, silent) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let write = |user: usize| {
        let pool = format!("{{url='{}',user='{user}'}},", silent.local_addr().unwrap());
        folder.write("rig.toml", format!("pool=[{}]", pool.repeat(1000)))
    };
    let mut command = hashloom(&["-c", &write(0), "-d", device(), "-t", "1"]);
    let mut miner = capped(command.args(["--status-interval", "1"]));
    miner.wait_for_line("H/s");
    // A debug build takes far longer over each.
    for user in 1..if cfg!(debug_assertions) { 10 } else { 500 } {
        write(user);
        miner.signal("HUP");
        miner.wait_for_line(RELOADED);
    }
    assert_peak_is_within_limit(&miner, "quick reloads");
}
