//! The `[[pool]]` tables, and the flags that override them.

use std::path::PathBuf;
use std::sync::Arc;

use super::document::{self, Problem};
use super::flags::{Flags, PoolFlags};
use super::section::Section;
use super::value::Hex;
use crate::source::settings::{Password, PoolSettings, Url};
use crate::work::{Algorithm, Catalog};

/// For pools that are given no password in any other way.
const PASSWORD_VARIABLE: &str = "HASHLOOM_PASSWORD";

pub(super) fn read(
    top: &mut Section,
    flags: &Flags,
    catalog: &Catalog,
    usual_algorithm: &Arc<Algorithm>,
) -> Result<Vec<PoolSettings>, Problem> {
    let tables = top.tables("pool")?;
    let Some(pool_flags) = &flags.pools else { return Ok(Vec::new()) };
    let chosen = choose(top, tables, pool_flags)?;
    let users = one_each("-u", &pool_flags.users, chosen.len())?;
    let passwords = one_each("-p", &pool_flags.passwords, chosen.len())?;

    let mut pools = Vec::new();
    for (((url, mut table), user), password) in chosen.into_iter().zip(users).zip(passwords) {
        let algorithm = match table.get::<String>("algorithm")? {
            Some(name) if flags.global.algorithm.is_none() => {
                catalog.resolve(&name).map_err(|error| table.refuse("algorithm", error))?
            }
            _ => usual_algorithm.clone(),
        };
        table.show("url", &url);
        table.show("algorithm", &algorithm.name);
        let mut pool = PoolSettings::new(url, algorithm);
        read_login(&mut table, &mut pool, user, password)?;
        // Nodes and pools can share a list, but each has keys that mean nothing to the other.
        let is_node = pool.url.scheme.is_node();
        read_connection(&mut table, &mut pool)?;
        table.set("coinbase_hash", &mut pool.coinbase_hash)?;
        table.show_only_if(!is_node, |table| read_stratum(table, &mut pool, pool_flags))?;
        table.show_only_if(is_node, |table| read_node(table, &mut pool, pool_flags))?;
        top.close(&table)?;
        pool.check().map_err(|(key, problem)| {
            if table.is_in_file() {
                table.refuse(key, problem)
            } else {
                Problem::in_flag(&format!("-o {}", pool.url), problem)
            }
        })?;
        pools.push(pool);
    }
    if pool_flags.coinbase_address.is_some() && !pools.iter().any(|pool| pool.url.scheme.is_node())
    {
        let problem = "it is for a node, as in -o http://127.0.0.1:8332; a pool pays the -u login";
        return Err(Problem::in_flag("--coinbase-addr", problem));
    }
    Ok(pools)
}

/// The file's pools, or those of `-o`. One that is in both keeps its table. Any other takes the
/// user and proxy of the first table, but no password meant for another host.
fn choose<'a>(
    top: &Section<'a>,
    tables: Vec<Section<'a>>,
    flags: &PoolFlags,
) -> Result<Vec<(Url, Section<'a>)>, Problem> {
    let with_url = |mut table: Section<'a>| {
        Ok((table.require::<Url>("url", "stratum+tcp://pool.example:3333")?, table))
    };
    let in_file = tables.into_iter().map(with_url).collect::<Result<Vec<_>, Problem>>()?;
    if flags.urls.is_empty() {
        return Ok(in_file);
    }
    let from_flag = |text: &String| {
        let url: Url = text.parse().map_err(|problem| Problem::in_flag("-o", problem))?;
        Ok(in_file.iter().find(|(listed, _)| *listed == url).cloned().unwrap_or_else(|| {
            let first = in_file.first().map(|(_, table)| table);
            let has_login = url.login.is_some();
            let inherited = |key: &str| key == "user" && !has_login || key.starts_with("proxy");
            (url, top.imply("[[pool]]", first, inherited))
        }))
    };
    flags.urls.iter().map(from_flag).collect()
}

fn one_each(flag: &str, values: &[String], pools: usize) -> Result<Vec<Option<String>>, Problem> {
    match values.len() {
        0 | 1 => Ok(vec![values.first().cloned(); pools]),
        count if count == pools => Ok(values.iter().cloned().map(Some).collect()),
        count => Err(Problem::in_flag(
            flag,
            format!("it is given {count} times for {pools} pools; give it once, or once for each"),
        )),
    }
}

fn read_login(
    table: &mut Section,
    pool: &mut PoolSettings,
    user: Option<String>,
    password: Option<String>,
) -> Result<(), Problem> {
    table.set_unless(user.map(|user| user.trim().to_owned()), "user", &mut pool.user)?;
    let general = || std::env::var(PASSWORD_VARIABLE).ok().filter(|_| pool.url.login.is_none());
    let password = secret(table, "password", password)?.or_else(|| general().map(Password::from));
    if let Some(password) = password {
        pool.password = password;
    }
    table.show("password", &pool.password);
    Ok(())
}

/// From the flag, or else from one of `KEY`, `KEY_file` and `KEY_env`.
fn secret(
    table: &mut Section,
    key: &str,
    flag: Option<String>,
) -> Result<Option<Password>, Problem> {
    let (file_key, env_key) = (format!("{key}_file"), format!("{key}_env"));
    let file: Option<PathBuf> = table.get(&file_key)?;
    let variable: Option<String> = table.get(&env_key)?;
    let secret = match (table.get::<Password>(key)?, file, variable) {
        _ if flag.is_some() => flag,
        (inline, None, None) => return Ok(inline),
        (None, Some(path), None) => {
            let text = document::read(&path).map_err(|problem| table.refuse(&file_key, problem))?;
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
    Ok(secret.map(Password::from))
}

fn read_connection(table: &mut Section, pool: &mut PoolSettings) -> Result<(), Problem> {
    table.set("proxy", &mut pool.proxy)?;
    if let Some(password) = secret(table, "proxy_password", None)? {
        let Some((_, slot)) = pool.proxy.as_mut().and_then(|proxy| proxy.login.as_mut()) else {
            let problem = "a proxy password needs a user, as in socks5://user@host:1080";
            return Err(table.refuse("proxy", problem));
        };
        *slot = password;
    }
    table.set("tls_ca", &mut pool.tls_ca)?;
    table.set("tls_pin", &mut pool.tls_pin)?;
    table.set("connect_timeout", &mut pool.connect_timeout)?;
    table.set("reply_timeout", &mut pool.reply_timeout)
}

fn read_stratum(
    table: &mut Section,
    pool: &mut PoolSettings,
    flags: &PoolFlags,
) -> Result<(), Problem> {
    table.set_unless(flags.dialect, "dialect", &mut pool.dialect)?;
    table.set("silence_timeout", &mut pool.silence_timeout)?;
    table.set("job_timeout", &mut pool.job_timeout)?;
    table.set("websocket_frames", &mut pool.websocket_frames)?;
    table.set("version_rolling", &mut pool.version_rolling)?;
    table.set_or_zero("time_rolling", &mut pool.time_rolling)?;
    table.set("extranonce_subscribe", &mut pool.extranonce_subscribe)?;
    table.set("suggest_difficulty", &mut pool.suggest_difficulty)?;
    table.set("difficulty_multiplier", &mut pool.difficulty_multiplier)?;
    table.set("difficulty_policy", &mut pool.difficulty_policy)?;
    table.set("redirect_hosts", &mut pool.redirect_hosts)
}

fn read_node(
    table: &mut Section,
    pool: &mut PoolSettings,
    flags: &PoolFlags,
) -> Result<(), Problem> {
    let flag = flags.coinbase_address.clone().filter(|_| pool.url.scheme.is_node());
    // The flag overrides either way of naming the payout.
    let script = table.get::<Hex>("coinbase_script")?.filter(|_| flag.is_none());
    table.show("coinbase_script", &script);
    pool.coinbase_script = script.map(|Hex(bytes)| bytes);
    table.set_unless(flag.map(Some), "coinbase_address", &mut pool.coinbase_address)?;
    table.set("cookie_file", &mut pool.cookie_file)?;
    table.set("template_rules", &mut pool.template_rules)
}
