//! The `[[pool]]` tables, and the flags that override them.

use std::path::PathBuf;
use std::sync::Arc;

use super::document::Problem;
use super::flags::Flags;
use super::pool_flags::{OwnFlags, PoolFlags};
use super::section::Section;
use crate::input::keys::FilePath;
use crate::input::{read_text, with_host_name};
use crate::net::{Endpoint, Url};
use crate::secret::{Login, Password};
use crate::source::failover::Protocol;
use crate::source::settings::UpstreamSettings;
use crate::source::solo::SoloSettings;
use crate::source::stratum::StratumSettings;
use crate::work::{Algorithm, Catalog};

/// Each has a connection. A longer list is cut short rather than refused, so that it still mines.
pub(super) const MAX_POOLS: usize = 1000;
/// For pools that are given no password in any other way.
const PASSWORD_VARIABLE: &str = "HASHLOOM_PASSWORD";

/// The list, and a warning if more were named than it has room for. Where the config
/// `is_a_pools`, the list has only nodes.
pub(super) fn read<'a>(
    top: &mut Section<'a>,
    flags: &Flags,
    is_a_pools: bool,
    catalog: &Catalog,
    usual_algorithm: &Arc<Algorithm>,
) -> Result<(Vec<UpstreamSettings<Protocol>>, Option<String>), Problem> {
    let mut tables = top.tables("pool")?;
    let Some(pool_flags) = &flags.pools else {
        return tables.try_for_each(|table| table.map(drop)).map(|()| (Vec::new(), None));
    };
    let with_url = |table: Result<Section<'a>, Problem>| {
        let mut table = table?;
        Ok((table.require("url", "stratum+tcp://pool.example:3333")?, table))
    };
    let mut in_file: Vec<(Url, Section)> = tables.map(with_url).collect::<Result<_, Problem>>()?;
    let is_node = |(url, _): &(Url, Section)| url.scheme.is_node();
    let file_has_node = in_file.iter().any(is_node);
    // The file may be a rig's too.
    in_file.retain(|table| !is_a_pools || is_node(table));
    let chosen = choose(top, in_file, pool_flags)?;
    if let Some((url, _)) = chosen.iter().find(|table| is_a_pools && !is_node(table)) {
        let problem = format!("{url} is not a node; give one such as http://127.0.0.1:8332");
        return Err(Problem::in_flag("-o", problem + ". The pool's own address is --listen"));
    }
    let (named, has_node) = (chosen.len(), chosen.iter().any(is_node));
    let own_flags = pool_flags.of_each(named)?;

    let (mut pools, mut cookie_file) = (Vec::new(), pool_flags.cookie_file.clone());
    for ((url, mut table), mut own) in chosen.into_iter().zip(own_flags).take(MAX_POOLS) {
        // A password that is given once is the node's wherever there is one, since that one guards
        // a wallet, and a pool's is mostly `x`. `-o` may leave out the node that the variable is for.
        let is_pool = !url.scheme.is_node();
        if is_pool && has_node {
            pool_flags.withhold_shared_password(&mut own)?;
        }
        let takes_variable = url.login.is_none() && !(is_pool && (has_node || file_has_node));
        let usual_password = std::env::var(PASSWORD_VARIABLE).ok().filter(|_| takes_variable);
        // Each node makes up a cookie of its own, so no other is to see it.
        let cookie_file = cookie_file.take_if(|_| !is_pool && url.login.is_none());
        let algorithm = match table.get::<String>("algorithm")? {
            Some(name) if flags.global.algorithm.is_none() => {
                catalog.resolve(&name).map_err(|error| table.refuse("algorithm", error))?
            }
            _ => usual_algorithm.clone(),
        };
        let mut common = UpstreamSettings::new(url, algorithm);
        if let Some(password) = usual_password {
            common.login.password = Password::new(&password);
        }
        let common = read_common(&mut table, common, pool_flags, own)?;
        let protocol = read_protocol(&mut table, &common, pool_flags, cookie_file)?;
        let mut pool = common.speaking(protocol);
        if let Protocol::Solo(node) = &mut pool.protocol {
            let has_payout = node.coinbase_address.is_some() || node.coinbase_script.is_some();
            node.pays_miners = is_a_pools && !has_payout;
        }
        top.show_tables(&table.with_heading()?);
        let checked = pool.endpoint.check().and_then(|()| match &pool.protocol {
            Protocol::Stratum(stratum) => stratum.check(&pool.algorithm),
            Protocol::Solo(solo) => solo.check(&pool.algorithm),
        });
        match checked {
            Ok(()) => pools.push(pool),
            Err((key, problem)) if table.is_in_file() => return Err(table.refuse(key, problem)),
            Err((_, problem)) => return Err(Problem::in_flag(&format!("-o {pool}"), problem)),
        }
    }
    // A flag may be meant for a pool that is left out.
    if let more @ 1.. = named - pools.len() {
        let warning = format!("only the first {MAX_POOLS} pools are used, and {more} more are not");
        return Ok((pools, Some(warning)));
    }
    if pool_flags.coinbase_address.is_some() && !has_node {
        let problem = "it is for a node, as in -o http://127.0.0.1:8332; a pool pays the -u login";
        return Err(Problem::in_flag("--coinbase-addr", problem));
    }
    if pool_flags.coinbase_tag.is_some() && !has_node {
        return Err(Problem::in_flag(
            "--coinbase-tag",
            "it is for a node; a pool builds its own coinbase",
        ));
    }
    if cookie_file.is_some() {
        let problem = "it is for a node with no login in its URL, as in -o http://127.0.0.1:8332";
        return Err(Problem::in_flag("--cookie-file", problem));
    }
    let has_tls = pools.iter().any(|pool| pool.endpoint.url.scheme.is_encrypted());
    if let Some(flag) = pool_flags.trust_flag().filter(|_| !has_tls) {
        return Err(Problem::in_flag(flag, "no pool has TLS; use stratum+ssl://, or --tls on"));
    }
    Ok((pools, None))
}

/// The file's pools, or those of `-o`. One that is in both keeps its table. Any other takes the
/// first table's proxy and the user and worker of the first of its kind, but no password meant for
/// another host.
fn choose<'a>(
    top: &Section<'a>,
    in_file: Vec<(Url, Section<'a>)>,
    flags: &PoolFlags,
) -> Result<Vec<(Url, Section<'a>)>, Problem> {
    let urls = flags.urls()?;
    if urls.is_empty() {
        return Ok(in_file);
    }
    let from_flag = |url: Url| {
        in_file.iter().find(|(listed, _)| *listed == url).cloned().unwrap_or_else(|| {
            let alike = in_file.iter().find(|it| it.0.scheme.is_node() == url.scheme.is_node());
            let mut table = top.imply("[[pool]]");
            table.inherit(in_file.first().map(|it| &it.1), |key| key.starts_with("proxy"));
            table.inherit(alike.map(|it| &it.1), |key| {
                key == "worker" || key == "user" && url.login.is_none()
            });
            (url, table)
        })
    };
    Ok(urls.into_iter().map(from_flag).collect())
}

/// The keys that pools and nodes share.
fn read_common(
    table: &mut Section,
    mut pool: UpstreamSettings<()>,
    flags: &PoolFlags,
    own: OwnFlags,
) -> Result<UpstreamSettings<()>, Problem> {
    let (url, login) = (pool.endpoint.url, &mut pool.login);
    let mut in_table: Option<String> = table.get("user")?;
    // This user is another node's, and so is a password that follows its colon.
    if let Some(user) = in_table.as_mut().filter(|_| url.scheme.is_node() && !table.is_in_file()) {
        user.truncate(user.find(':').unwrap_or(user.len()));
    }
    login.user = own.user.clone().or(in_table).as_ref().unwrap_or(&login.user).trim().into();
    let worker: Option<String> = table.get("worker")?;
    // A node's user is that of its RPC server, which has no workers.
    if !url.scheme.is_node() {
        let worker = own.worker.clone().or(worker).unwrap_or_default();
        let fill =
            |text: &str| with_host_name(text).map_err(|why| Problem::in_flag("{hostname}", why));
        login.user = fill(&login.user)?;
        add_worker(&mut login.user, &fill(worker.trim())?);
    }
    // An RPC user has no colon, so what follows one is the password.
    if let Some((user, password)) = login.user.split_once(':').filter(|_| url.scheme.is_node()) {
        *login = Login { user: user.into(), password: Password::new(password) };
    }
    if let Some(password) = secret(table, "password", own.password.clone())? {
        login.password = password;
    }
    pool.endpoint = Endpoint { url, ..table.read()? };
    table.anchor(&mut pool.endpoint.tls_ca);
    let proxy_password = secret(table, "proxy_password", None)?;
    // The file's password is not for the flag's proxy.
    if let Some(password) = proxy_password.filter(|_| flags.proxy.is_none()) {
        let problem = "a proxy password needs a user, as in socks5://user@host:1080";
        let login = pool.endpoint.proxy.as_mut().and_then(|proxy| proxy.login.as_mut());
        login.ok_or_else(|| table.refuse("proxy", problem))?.password = password;
    }
    flags.override_endpoint(&own, &mut pool.endpoint)?;
    table.show_key("url", &pool.endpoint.url);
    table.show_key("algorithm", &pool.algorithm.name);
    table.show_key("user", pool.login.shown_user());
    table.show_key("password", &pool.login.password);
    table.show(&pool.endpoint);
    Ok(pool)
}

/// Flight sheets often name the rig in both places. A missing user stays missing, to be warned of.
fn add_worker(user: &mut String, worker: &str) {
    let ending = format!(".{worker}");
    if !(user.is_empty() || worker.is_empty() || user.ends_with(&ending)) {
        *user += &ending;
    }
}

/// Nodes and pools can share a list, so each may have the other's keys. They have no effect.
fn read_protocol(
    table: &mut Section,
    pool: &UpstreamSettings<()>,
    flags: &PoolFlags,
    cookie_file: Option<PathBuf>,
) -> Result<Protocol, Problem> {
    let (mut stratum, mut solo): (StratumSettings, SoloSettings) = (table.read()?, table.read()?);
    let usual = StratumSettings::fitting(&pool.algorithm);
    let coinbase_hash = table.get("coinbase_hash")?.unwrap_or(usual.coinbase_hash.clone());
    (stratum.coinbase_hash, solo.coinbase_hash) = (coinbase_hash.clone(), coinbase_hash);
    if pool.endpoint.url.scheme.is_node() {
        table.anchor(&mut solo.cookie_file);
        table.anchor(&mut solo.state_dir);
        solo.cookie_file = cookie_file.or(solo.cookie_file);
        // The flag overrides either way of naming the payout.
        if flags.coinbase_address.is_some() {
            (solo.coinbase_address, solo.coinbase_script) = (flags.coinbase_address.clone(), None);
        }
        solo.coinbase_tag = flags.coinbase_tag.clone().or(solo.coinbase_tag);
        table.show(&solo);
        return Ok(Protocol::Solo(solo));
    }
    stratum.difficulty_multiplier =
        table.get("difficulty_multiplier")?.unwrap_or(usual.difficulty_multiplier);
    stratum.dialect = table.get("dialect")?.unwrap_or(usual.dialect);
    flags.override_stratum(&mut stratum, &usual);
    table.show(&stratum);
    Ok(Protocol::Stratum(stratum))
}

/// From the flag, or else from one of `KEY`, `KEY_file` and `KEY_env`.
fn secret(
    table: &mut Section,
    key: &str,
    flag: Option<String>,
) -> Result<Option<Password>, Problem> {
    let (file_key, env_key) = (format!("{key}_file"), format!("{key}_env"));
    let mut file = table.get(&file_key)?.map(|FilePath(path)| path);
    table.anchor(&mut file);
    let variable: Option<String> = table.get(&env_key)?;
    let secret = match (table.password(key)?, file, variable) {
        _ if flag.is_some() => flag,
        (inline, None, None) => return Ok(inline),
        (None, Some(path), None) => {
            let text = read_text(&path).map_err(|problem| table.refuse(&file_key, problem))?;
            let line = text.trim_end_matches(['\r', '\n']);
            if line.is_empty() || line.contains('\n') {
                let problem = format!("{} has to hold the password, on one line", path.display());
                return Err(table.refuse(&file_key, problem));
            }
            Some(line.to_owned())
        }
        // The name stays out of the message, in case it is the password itself.
        (None, None, Some(name)) => Some(std::env::var(name).map_err(|_| {
            table.refuse(&env_key, "the environment variable of that name is not set")
        })?),
        (_, file, _) => {
            let problem = format!("keep only one of {key}, {file_key} and {env_key}");
            return Err(table.refuse(if file.is_some() { &file_key } else { &env_key }, problem));
        }
    };
    Ok(secret.as_deref().map(Password::new))
}
