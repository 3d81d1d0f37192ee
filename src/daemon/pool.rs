//! `hashloom pool`: the built-in pool, tied to signals, systemd and the API.

use std::convert::Infallible;
use std::future::ready;
use std::io::{self, Write};
use std::pin::pin;

use futures_util::future::OptionFuture;
use tracing::{error, info, warn};

use super::signals::{Hangups, stop_signal};
use super::{block_on, check_blocks, panics, systemd};
use crate::config::{Config, Flags};
use crate::failure::Failure;
use crate::monitor::api::Listener;
use crate::monitor::log::Log;
use crate::monitor::pool::PoolMonitor;
use crate::net::real_dialler;
use crate::pool::{Mode, Pool, Setup, TlsAcceptor};
use crate::runtime::off_thread;
use crate::source::solo::PoolSource;
use crate::state;

/// Blocks until the pool ends.
pub(crate) fn run(mut config: Config, flags: &Flags, log: &Log) -> Result<(), Failure> {
    block_on(async {
        let (mut stop, hangups) = (pin!(stop_signal()?), Hangups::listen()?);
        let monitor = tokio::select! {
            started = start(&mut config) => started?,
            () = &mut stop => return Ok(()),
        };
        let pool = &monitor.pool;
        writeln!(io::stdout(), "listening on {}", pool.url()).map_err(Failure::Output)?;
        systemd::ready();
        let nodes = pool.source().map(PoolSource::failover);
        let outcome = tokio::select! {
            biased;
            failure = panics::first() => Err(failure),
            () = stop => Ok(()),
            Some(why) = OptionFuture::from(nodes.map(|it| it.gave_up())) => {
                Err(Failure::RetryLimit(why))
            }
            never = follow_reloads(hangups, &monitor, &config, flags, log) => match never {},
            never = monitor.run() => match never {},
            never = systemd::keep_alive(|| monitor.status().line()) => match never {},
        };
        systemd::stopping();
        pool.finish().await;
        info!("summary: {}", monitor.status().line());
        outcome.and(check_blocks(nodes))
    })
}

fn take_setup(config: &mut Config) -> Setup {
    config.setup.take().expect("the pool's flags bring one")
}

async fn start(config: &mut Config) -> Result<PoolMonitor, Failure> {
    let (setup, server) = (take_setup(config), config.server.clone());
    let api = config.api.map(|address| Listener::bind(address.0)).transpose();
    let api = api.map_err(Failure::cannot_listen)?;
    let tls = off_thread(move || {
        // Nodes ask for it on the runtime's thread.
        state::home();
        server.url().scheme.is_encrypted().then(|| TlsAcceptor::new(&server)).transpose()
    });
    let tls = tls.await.map_err(Failure::Usage)?;
    let (name, mode) = (&setup.algorithm.name, setup.mode);
    match mode {
        Mode::Test => info!("no node is set, so the {name} jobs are random and pay nobody"),
        Mode::OneAddress => info!("serving {name} work; every block pays the pool's address"),
        Mode::EachMiner => info!("serving {name} work; a block pays the ADDRESS.rig that finds it"),
    }
    let source = (mode != Mode::Test).then(|| {
        PoolSource::start(real_dialler(), config.failover.clone(), config.catalog.clone())
    });
    let pool = Pool::start(config.server.url(), tls, setup, source).await;
    let monitor =
        PoolMonitor::new(pool.map_err(Failure::cannot_listen)?, config.log.status_interval);
    if let Some(api) = api {
        let monitor = monitor.clone();
        api.serve(move |request| ready(monitor.answer(request)));
    }
    Ok(monitor)
}

async fn follow_reloads(
    mut hangups: Hangups,
    monitor: &PoolMonitor,
    first: &Config,
    flags: &Flags,
    log: &Log,
) -> Infallible {
    loop {
        hangups.next().await;
        log.reopen();
        match reload(monitor, first, flags.clone(), log).await {
            Ok(()) => info!("reloaded the settings"),
            Err(problem) => error!("reload refused, so the running settings stay: {problem}"),
        }
    }
}

async fn reload(
    monitor: &PoolMonitor,
    first: &Config,
    flags: Flags,
    log: &Log,
) -> Result<(), String> {
    let pool = &monitor.pool;
    let has_tls = pool.url().scheme.is_encrypted();
    let load = move || {
        let config = Config::load(&flags)?;
        // A self-signed certificate stays, since miners have its pin.
        let is_renewed = has_tls && config.server.tls_cert.is_some();
        let tls = is_renewed.then(|| TlsAcceptor::new(&config.server)).transpose()?;
        Ok::<_, String>((config, tls))
    };
    let (mut config, tls) = off_thread(load).await?;
    let setup = take_setup(&mut config);
    if (setup.mode == Mode::Test) != pool.source().is_none() {
        return Err("adding the first node, or removing the last, needs a restart".into());
    }
    log.reconfigure(&config.log);
    monitor.set_status_interval(config.log.status_interval);
    pool.set_setup(setup);
    tls.into_iter().for_each(|tls| pool.set_certificate(tls));
    for (key, is_changed) in [
        ("server.listen", first.server.url() != config.server.url()),
        ("api.listen", first.api != config.api),
        ("log.format", first.log.format != config.log.format),
    ] {
        if is_changed {
            warn!("the new {key} takes effect at the next start");
        }
    }
    if let Some(source) = pool.source() {
        source.failover().reload(config.failover, config.catalog);
    }
    Ok(())
}
