//! The secrets on a command line that may be wrong in any way, so that no error repeats them.

use std::ffi::OsString;

use crate::net::Url;
use crate::secret::Secrets;

/// Other miners' are among them.
const PASSWORD_FLAGS: [&str; 11] = [
    "-n",
    "--poolpass",
    "-p",
    "--pass",
    "--password",
    "-O",
    "--userpass",
    "--pass2",
    "--dualpass",
    "--api-key",
    "--api-generate-key",
];
const OTHER_LOGIN_FLAGS: [&str; 9] =
    ["-o", "--url", "--pool", "-u", "--user", "--username", "--wallet", "-w", "--worker"];

pub(super) fn in_arguments(arguments: impl Iterator<Item = OsString>) -> Secrets {
    let mut secrets = Secrets::default();
    // The last flag, and how many values it has had.
    let (mut flag, mut values) = (String::new(), 0);
    for argument in arguments {
        let mut value = &*argument.to_string_lossy();
        let awaits_password = PASSWORD_FLAGS.contains(&flag.as_str()) && values == 0;
        if value.starts_with('-') && !awaits_password {
            let short = value.ceil_char_boundary(2);
            let end = if value.starts_with("--") {
                value.find('=').unwrap_or(value.len())
            } else {
                short
            };
            (flag, values) = (value[..end].to_owned(), 0);
            value = value[end..].strip_prefix('=').unwrap_or(&value[end..]);
            if value.is_empty() {
                continue;
            }
        }
        // A word that strays after a login is most likely a password without its flag or quotes.
        let strays = OTHER_LOGIN_FLAGS.contains(&flag.as_str()) && values > 0;
        if strays || PASSWORD_FLAGS.contains(&flag.as_str()) {
            secrets.add(value);
        }
        if let ("-O" | "--userpass", Some((_, password))) = (flag.as_str(), value.split_once(':')) {
            secrets.add(password);
        }
        Url::split_list(value).into_iter().for_each(|url| add_those_of_url(&mut secrets, url));
        values += 1;
    }
    secrets
}

/// The text need not parse.
fn add_those_of_url(secrets: &mut Secrets, text: &str) {
    let after_scheme = text.split_once("://").map(|(_, rest)| rest);
    let login = after_scheme.unwrap_or(text).rsplit_once('@').map(|(login, _)| login);
    if let Some((_, password)) = login.and_then(|login| login.split_once(':')) {
        secrets.add(password);
    }
    if let Some(path) = after_scheme.and_then(|rest| Some(&rest[rest.find(['/', '?'])?..])) {
        secrets.add_path(path);
    }
}
