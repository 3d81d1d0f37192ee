//! The flags that name pools, or override keys of their `[[pool]]` tables.

use std::path::PathBuf;
use std::time::Duration;

use super::document::Problem;
use crate::input::keys::seconds::YEAR;
use crate::input::{hex, seconds};
use crate::net::{Endpoint, Scheme, Url};
use crate::source::stratum::StratumSettings;
use crate::source::stratum::dialect::DialectRef;

/// URLs stay text here, since clap would quote a bad one with its password.
#[derive(Clone, Default, PartialEq, clap::Args)]
pub(crate) struct PoolFlags {
    /// A pool (stratum+tcp://, stratum+ssl://, ws://, wss://, host:port) or a node (http://,
    /// https://). For backups, repeat it or give a comma-separated list
    #[arg(short = 'o', long = "url", visible_alias = "pool", value_name = "URL")]
    urls: Vec<String>,
    /// The login, often wallet.worker. One for all pools, or one for each
    #[arg(short, long = "user", value_name = "USER")]
    users: Vec<String>,
    /// The rig's name, which makes the login USER.NAME; {hostname} stands for the host's. One for
    /// all pools, or one for each
    #[arg(short, long = "worker", value_name = "NAME")]
    workers: Vec<String>,
    /// One for each pool, or one for all; that goes only to the nodes if there are any. Other users
    /// of the machine can see it, unlike HASHLOOM_PASSWORD in the environment
    #[arg(short, long = "password", alias = "pass", value_name = "PASS")]
    #[arg(allow_hyphen_values = true)]
    passwords: Vec<String>,
    /// A SOCKS5 proxy for every pool and node: socks5://[user:password@]host:port
    #[arg(short = 'x', long, value_name = "URL")]
    pub proxy: Option<String>,
    /// Whether -o's host:port is stratum+ssl://. One for all pools, or one for each
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    tls: Vec<bool>,
    /// A PEM file of authorities to trust, in place of the system's
    #[arg(long, value_name = "FILE", conflicts_with = "tls_pins")]
    tls_ca: Option<PathBuf>,
    /// The SHA-256 of a pool's certificate, in place of the usual checks. One for all pools, or
    /// one for each
    #[arg(long = "tls-pin", value_name = "HEX", value_parser = parse_pin)]
    tls_pins: Vec<[u8; 32]>,
    /// The pool's form of Stratum [default: the algorithm's own]
    #[arg(long, value_name = "D", ignore_case = true)]
    pub dialect: Option<DialectRef>,
    /// Divide the pool's difficulty by this, on top of the algorithm's own scale
    #[arg(short = 'f', long, value_name = "X", value_parser = parse_positive)]
    diff_factor: Option<f64>,
    /// Ask the pool for this difficulty
    #[arg(long, value_name = "D", value_parser = parse_positive)]
    suggest_difficulty: Option<f64>,
    /// Do not offer to take a new extranonce within a session
    #[arg(long)]
    no_extranonce: bool,
    /// What hashloom calls itself, for pools that admit only known miners
    #[arg(long, value_name = "TEXT")]
    user_agent: Option<String>,
    /// Leave a pool that is silent for this many seconds [default: 300]
    #[arg(short = 'T', long, value_name = "S", value_parser = seconds(0.001..=YEAR))]
    timeout: Option<Duration>,
    /// The .cookie of the first node with no login in its URL, in place of -u and -p
    #[arg(long, value_name = "FILE")]
    pub cookie_file: Option<PathBuf>,
    /// The address that blocks mined on a node pay to
    #[arg(long = "coinbase-addr", value_name = "ADDR")]
    pub coinbase_address: Option<String>,
    /// Text of up to 64 bytes for the coinbase of blocks mined on a node
    #[arg(long, alias = "coinbase-sig", value_name = "TEXT")]
    pub coinbase_tag: Option<String>,
    /// Exit with status 3 once every pool has failed this many retries in a row
    #[arg(short, long, alias = "retries", value_name = "N")]
    pub retry_limit: Option<u32>,
    /// Log every message to and from the pools, with passwords hidden
    #[arg(short = 'P', long, alias = "protocol-dump")]
    pub log_wire: bool,
}

/// One pool's part of the flags that can be given once for each.
pub(super) struct OwnFlags {
    pub user: Option<String>,
    pub worker: Option<String>,
    pub password: Option<String>,
    tls_pin: Option<[u8; 32]>,
}

fn parse_pin(text: &str) -> Result<[u8; 32], &'static str> {
    let pin = hex::bytes(text).ok().and_then(|bytes| bytes.try_into().ok());
    pin.ok_or("expected a SHA-256 fingerprint: 64 hex digits")
}

pub(super) fn parse_positive(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok().filter(|it: &f64| it.is_normal() && *it > 0.0);
    number.ok_or("expected a number above zero")
}

fn one_each<T: Clone>(
    flag: &str,
    values: &[T],
    pools: usize,
) -> Result<impl Iterator<Item = Option<T>>, Problem> {
    match values.len() {
        count if count <= 1 || count == pools => {
            Ok((0..pools).map(|pool| values.get(pool).or(values.first()).cloned()))
        }
        count => Err(Problem::in_flag(
            flag,
            format!("it is given {count} times for {pools} pools; give it once, or once for each"),
        )),
    }
}

impl PoolFlags {
    /// Those of `-o`, with `--tls` applied.
    pub(super) fn urls(&self) -> Result<Vec<Url>, Problem> {
        let texts: Vec<&str> = self.urls.iter().flat_map(|list| Url::split_list(list)).collect();
        if texts.is_empty() && !self.tls.is_empty() {
            return Err(Problem::in_flag("--tls", "it is for -o; in a file, write stratum+ssl://"));
        }
        let read = |(text, wants_tls): (&&str, Option<bool>)| {
            let url: Url = text.parse().map_err(|problem| Problem::in_flag("-o", problem))?;
            match wants_tls.filter(|&wanted| wanted != url.scheme.is_encrypted()) {
                None => Ok(url),
                Some(true) if url.scheme == Scheme::Tcp => Ok(Url { scheme: Scheme::Tls, ..url }),
                Some(_) => Err(Problem::in_flag("--tls", format!("{url} says otherwise"))),
            }
        };
        texts.iter().zip(one_each("--tls", &self.tls, texts.len())?).map(read).collect()
    }

    pub(super) fn of_each(&self, pools: usize) -> Result<impl Iterator<Item = OwnFlags>, Problem> {
        let users = one_each("-u", &self.users, pools)?;
        let workers = one_each("-w", &self.workers, pools)?;
        let passwords = one_each("-p", &self.passwords, pools)?;
        let pins = one_each("--tls-pin", &self.tls_pins, pools)?;
        let all = users.zip(workers).zip(passwords).zip(pins);
        Ok(all.map(|(((user, worker), password), tls_pin)| OwnFlags {
            user,
            worker,
            password,
            tls_pin,
        }))
    }

    /// Takes from a pool's flags the password that was given once for the whole list.
    pub(super) fn withhold_shared_password(&self, own: &mut OwnFlags) -> Result<(), Problem> {
        own.password.take_if(|_| self.passwords.len() == 1);
        if matches!(&self.users[..], [user] if user.contains(':')) {
            let problem = "to a node, what follows a colon is its password, which a pool is not to \
                           see; give -u once for each, or the password with -p";
            return Err(Problem::in_flag("-u", problem));
        }
        Ok(())
    }

    /// Whether `-p` looks like what lolMiner means by it.
    pub(crate) fn has_pool_for_password(&self) -> bool {
        self.passwords.iter().any(|password| password.parse::<Url>().is_ok())
    }

    /// The flag that says whom to trust, if one is given.
    pub(super) fn trust_flag(&self) -> Option<&'static str> {
        self.tls_ca.as_ref().map(|_| "--tls-ca").or(self.tls_pins.first().map(|_| "--tls-pin"))
    }

    pub(super) fn override_endpoint(
        &self,
        own: &OwnFlags,
        endpoint: &mut Endpoint,
    ) -> Result<(), Problem> {
        if let Some(proxy) = &self.proxy {
            endpoint.proxy = Some(proxy.parse().map_err(|why| Problem::in_flag("-x", why))?);
        }
        if self.trust_flag().is_some() && endpoint.url.scheme.is_encrypted() {
            (endpoint.tls_ca, endpoint.tls_pin) = (self.tls_ca.clone(), own.tls_pin);
        }
        Ok(())
    }

    /// `usual` is what the algorithm's pools have by default.
    pub(super) fn override_stratum(&self, stratum: &mut StratumSettings, usual: &StratumSettings) {
        stratum.dialect = self.dialect.unwrap_or(stratum.dialect);
        if let Some(factor) = self.diff_factor {
            stratum.difficulty_multiplier = (usual.difficulty_multiplier * factor).min(f64::MAX);
        }
        stratum.suggest_difficulty = self.suggest_difficulty.or(stratum.suggest_difficulty);
        stratum.extranonce_subscribe &= !self.no_extranonce;
        stratum.user_agent = self.user_agent.clone().unwrap_or(stratum.user_agent.clone());
        stratum.silence_timeout = self.timeout.unwrap_or(stratum.silence_timeout);
    }
}
