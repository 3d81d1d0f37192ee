//! Other miners' flags whose values have to be rewritten.

use std::net::Ipv4Addr;

/// Our flags, and perhaps a note; or else what is wrong with the value.
pub(super) type Converted = Result<(Vec<String>, Option<&'static str>), &'static str>;

/// Where ccminer serves when `-b` names only a host.
const CCMINER_API_PORT: u16 = 4068;

pub(super) fn login(value: &str) -> Converted {
    let (user, password) =
        value.split_once(':').ok_or("expected USER:PASSWORD; or use -u and -p")?;
    Ok((vec![format!("--user={user}"), format!("--password={password}")], None))
}

pub(super) fn inverse_factor(value: &str) -> Converted {
    let multiplier = value.trim().parse().ok().filter(|it: &f64| it.is_normal() && *it > 0.0);
    let factor =
        multiplier.ok_or("expected a number above zero; for gominer's user, use -u")?.recip();
    Ok((vec![format!("--diff-factor={factor}")], None))
}

pub(super) fn api(value: &str) -> Converted {
    let address = match value.trim() {
        // To all three, port 0 means no API.
        off if off == "0" || off.ends_with(":0") => return Ok((Vec::new(), None)),
        host if host.parse::<Ipv4Addr>().is_ok() => format!("{host}:{CCMINER_API_PORT}"),
        address => address.trim_start_matches(':').into(),
    };
    let note = "taken as --api, which serves a dashboard, and answers as T-Rex and ccminer do";
    Ok((vec![format!("--api={address}")], Some(note)))
}

pub(super) fn no_colour(value: &str) -> Converted {
    let is_off = ["off", "0", "false", "no"].contains(&value.to_ascii_lowercase().as_str());
    Ok((Vec::from_iter((!is_off).then(|| "--no-color".into())), None))
}

pub(super) fn watchdog(value: &str) -> Converted {
    match value.to_ascii_lowercase().as_str() {
        "exit" => {
            let note = "taken as --exit-on-fatal-fault, whose exit status is 4 and not 42";
            Ok((vec!["--exit-on-fatal-fault".into()], Some(note)))
        }
        "off" => Ok((Vec::new(), None)),
        "script" => Ok((Vec::new(), Some("no script is run; a faulty card is set aside"))),
        _ => Err("expected exit or off"),
    }
}

/// SRBMiner has one for each pool, between commas.
pub(super) fn wallets(value: &str) -> Converted {
    Ok((value.split(',').map(|wallet| format!("--user={wallet}")).collect(), None))
}

/// Rigel's `tc[60-70]`: the core's temperatures at which to resume and to pause.
pub(super) fn temperature_range(value: &str) -> Converted {
    let range = value.strip_prefix("tc[").and_then(|rest| rest.strip_suffix(']')?.split_once('-'));
    let (resume, pause) = range
        .filter(|(_, pause)| !pause.contains('['))
        .ok_or("expected one range of the core's, as in tc[60-70]; or use --max-temp")?;
    Ok((vec![format!("--resume-temp={resume}"), format!("--max-temp={pause}")], None))
}
