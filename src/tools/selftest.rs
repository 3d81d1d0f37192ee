//! `hashloom selftest`.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use hashloom_kernels::{Chain, Passes};
use tokio::time::sleep;

use super::cases::{
    Edge, check_batch, check_search, random_algorithm, random_chain, random_stages,
};
use super::{Context, heading, print};
use crate::device::{Device, DeviceKind, Launch, MAX_CANDIDATES};
use crate::failure::Failure;
use crate::standalone::block_on;
use crate::work::{Algorithm, Catalog};

type Check<'a> = Box<dyn FnOnce(&Arc<dyn Device>, &mut Rng) -> Result<(), String> + 'a>;

pub(super) fn run(context: &Context) -> Result<(), Failure> {
    let (mut passed, mut failed) = (0, 0);
    for device in context.open_devices()? {
        print(heading(device.info()))?;
        let mut random = Rng::with_seed(1);
        for (name, check) in checks(context, device.as_ref(), &mut random)? {
            let outcome = check(&device, &mut random);
            *(if outcome.is_ok() { &mut passed } else { &mut failed }) += 1;
            print(outcome.map_or_else(
                |why| format!("  FAILED  {name}: {why}"),
                |()| format!("  ok      {name}"),
            ))?;
        }
    }
    print(format_args!("{passed} passed, {failed} failed"))?;
    if failed == 0 {
        Ok(())
    } else {
        Err(Failure::Unmet("the self-test failed; do not mine on that device".into()))
    }
}

fn checks(
    context: &Context,
    device: &dyn Device,
    random: &mut Rng,
) -> Result<Vec<(String, Check<'static>)>, Failure> {
    let search = |name: String, algorithm: Arc<Algorithm>, edge: Edge| -> (String, Check) {
        (name, Box::new(move |device, random| check_search(device, random, &algorithm, edge)))
    };
    // OpenCL compilers take minutes over the long chains, and over a batch for each stage.
    let is_slow_to_compile =
        device.info().kind == DeviceKind::OpenCl && !context.algorithm_from_flag;
    let is_quick = |it: &Arc<Algorithm>| !is_slow_to_compile || Passes::new(it).all().len() == 1;
    let named =
        context.algorithms().into_iter().filter(is_quick).zip(Edge::ALL[..3].iter().cycle());
    let mut checks: Vec<_> = named
        .map(|(algorithm, &edge)| search(format!("search {}", algorithm.name), algorithm, edge))
        .collect();
    if context.algorithm_from_flag {
        return Ok(checks);
    }
    // OpenCL compilers take a third of the whole test over the longest header, for a path that
    // only CUDA has.
    let is_worthwhile = |edge: &Edge| *edge != Edge::LongestHeader || !is_slow_to_compile;
    for edge in Edge::ALL.into_iter().filter(is_worthwhile) {
        // Over the longest header, other stages take a driver too long to compile.
        let chain =
            if edge == Edge::LongestHeader { "sha256".into() } else { random_chain(random, 2) };
        let algorithm = random_algorithm(random, chain, edge);
        let purpose = match edge {
            Edge::AcrossTwoToThe32 => "across 2^32",
            Edge::TopOfTheNonces => "up to the last nonce",
            Edge::EveryNonceWins => "where every nonce wins",
            Edge::LongestHeader => "over a 1 KiB header",
        };
        checks.push(search(format!("search {} {purpose}", algorithm.chain()), algorithm, edge));
    }
    let (chain, edge) = (random_stages(random).join("+"), Edge::TopOfTheNonces);
    let algorithm = random_algorithm(random, chain, edge);
    checks.push(search("search a chain of every stage".into(), algorithm, edge));
    // Any algorithm would do, if its launches are long enough to interrupt.
    let slow = Catalog::built_in().resolve(Catalog::DEFAULT)?;
    checks.push((
        "launches that overflow or are interrupted".into(),
        Box::new(move |device, _| check_cut_launches(device.as_ref(), &slow)),
    ));
    // Every kind of stage comes first in one batch, where it loops, and later in another.
    let firsts = Chain::random_stage_names(random);
    let laters = random_stages(random).into_iter().cycle().skip(1);
    for (first, later) in firsts
        .iter()
        .zip(laters)
        .step_by(if is_slow_to_compile { 2 } else { 1 })
        .filter(|_| device.as_gpu().is_some())
    {
        let chain: Chain = format!("{first}+{later}").parse().expect("the lengths fit");
        checks.push((
            format!("batch {chain}"),
            Box::new(move |device, random| check_batch(device.as_ref(), random, &chain)),
        ));
    }
    Ok(checks)
}

/// A launch that ends early has to own up to it, or hits would be lost. This leaves the device
/// interrupted for good, so it is the last search.
fn check_cut_launches(device: &dyn Device, algorithm: &Algorithm) -> Result<(), String> {
    let crowded = Launch {
        header: [7; 80].into(),
        first_index: 0,
        count: 4 * MAX_CANDIDATES as u32,
        rank_limit: u32::MAX,
        sample_limit: 0,
        stop_at_first: false,
        epoch: u64::MAX - 1,
    };
    // About a second's work for the fastest card.
    let long = Launch { count: 1 << 31, rank_limit: 0, ..crowded.clone() };
    let outcomes = block_on(async {
        let kernel = device.prepare(algorithm).await?;
        let overflowed = kernel.search(crowded.clone()).await?;
        // OpenCL cannot stop a launch that has begun.
        let running =
            (device.info().kind != DeviceKind::OpenCl).then(|| kernel.search(long.clone()));
        sleep(Duration::from_millis(20)).await;
        device.interrupt(u64::MAX);
        Ok((overflowed, running.unwrap_or_else(|| kernel.search(long.clone())).await?))
    });
    let (overflowed, interrupted) =
        outcomes.map_err(|error: crate::standalone::Error| error.to_string())?;
    if overflowed.count == crowded.count
        || !overflowed.candidates.into_iter().eq(0..overflowed.count)
    {
        return Err("it claimed nonces whose candidates it did not report".into());
    }
    if interrupted.count < long.count { Ok(()) } else { Err("it ignored an interrupt".into()) }
}
