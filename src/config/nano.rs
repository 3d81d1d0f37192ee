//! The flags of `hashloom nano`, nano-work-server's among them, on top of the `[nano]` table.

use std::num::NonZeroUsize;

use tracing::info;

use super::GlobalFlags;
use super::document::Problem;
use super::section::Section;
use crate::device::{Selector, thread_count};
use crate::input::ListenAddress;
use crate::source::nano::{Difficulty, MAX_ORIGINS, NanoSettings, Origin};

#[derive(Clone, Default, clap::Args)]
pub(crate) struct NanoFlags {
    /// Where to listen; repeat it for more [default: port 7076 of each loopback address]
    #[arg(short, long, visible_alias = "listen-address", value_name = "ADDR")]
    listen: Option<Vec<ListenAddress>>,
    /// Serve web pages from there, such as https://wallet.example; repeat it for more
    #[arg(long = "allow-origin", value_name = "ORIGIN")]
    allowed_origins: Option<Vec<Origin>>,
    /// For requests that name none: nano, banano, or 16 hex digits [default: nano]
    #[arg(long, value_name = "D")]
    base_difficulty: Option<Difficulty>,
    /// Queue requests in random order, for a node that has several work servers
    #[arg(long)]
    shuffle: bool,
    /// A card by its OpenCL numbers, as nano-work-server takes it; THREADS is ignored
    #[arg(short, long = "gpu", value_name = "PLATFORM:DEVICE[:THREADS]", num_args = 1..)]
    #[arg(value_parser = parse_gpu)]
    gpus: Vec<Gpu>,
    /// Use this many CPU threads, and only the cards that -g or -d names
    #[arg(long, value_name = "N", value_parser = parse_cpu_threads)]
    cpu_threads: Option<usize>,
    /// Ignored: hashloom sizes its own launches
    #[arg(long, value_name = "N")]
    gpu_local_work_size: Option<u64>,
}

#[derive(Clone)]
struct Gpu {
    selector: Selector,
    has_threads: bool,
}

fn parse_gpu(text: &str) -> Result<Gpu, &'static str> {
    let numbers: Option<Vec<usize>> = text.split(':').map(|it| it.trim().parse().ok()).collect();
    match numbers.as_deref() {
        Some(all @ (&[platform, device] | &[platform, device, _])) => {
            Ok(Gpu { selector: Selector::OnPlatform(platform, device), has_threads: all.len() > 2 })
        }
        _ => Err("expected PLATFORM:DEVICE or PLATFORM:DEVICE:THREADS, such as 0:0; or use -d"),
    }
}

/// Zero is nano-work-server's default, and means none.
fn parse_cpu_threads(text: &str) -> Result<usize, String> {
    if text.trim() == "0" { Ok(0) } else { thread_count(text).map(NonZeroUsize::get) }
}

impl NanoFlags {
    /// Adds the devices that nano-work-server's flags name to `-d` and `-t`.
    pub(crate) fn with_devices(&self, mut global: GlobalFlags) -> Result<GlobalFlags, String> {
        let missing_file = global.config.as_ref().filter(|path| !path.exists());
        if let Some(count) = missing_file.and_then(|path| path.to_str()?.parse::<usize>().ok()) {
            return Err(format!(
                "-c names a config file here; for nano-work-server's -c, use --cpu-threads {count}"
            ));
        }
        let threads = self.cpu_threads.and_then(NonZeroUsize::new);
        if threads.is_some() && global.threads.is_some() {
            return Err("give -t or --cpu-threads, not both".into());
        }
        global.threads = global.threads.or(threads);
        let cards = self.gpus.iter().map(|gpu| gpu.selector.clone());
        for selector in cards.chain(threads.map(|_| Selector::Cpu)) {
            let selectors = global.devices.get_or_insert_default();
            if selector != Selector::Cpu || !selectors.contains(&selector) {
                selectors.push(selector);
            }
        }
        Ok(global)
    }

    pub(crate) fn log_ignored(&self) {
        if self.gpu_local_work_size.is_some() || self.gpus.iter().any(|gpu| gpu.has_threads) {
            info!(
                "--gpu-local-work-size and the THREADS of --gpu are ignored: hashloom sizes its own launches"
            );
        }
    }

    pub(super) fn complete(&self, nano: &mut NanoSettings, table: &Section) -> Result<(), Problem> {
        nano.listen = self.listen.clone().unwrap_or(nano.listen.clone());
        nano.base_difficulty = self.base_difficulty.unwrap_or(nano.base_difficulty);
        nano.shuffle |= self.shuffle;
        let too_many = format!("the limit is {MAX_ORIGINS} origins");
        if let Some(origins) = &self.allowed_origins {
            if origins.len() > MAX_ORIGINS {
                return Err(Problem::in_flag("--allow-origin", too_many));
            }
            nano.allowed_origins = origins.clone();
        }
        table.ensure(nano.allowed_origins.len() <= MAX_ORIGINS, "allowed_origins", too_many)?;
        table.ensure(nano.max_multiplier > 0.0, "max_multiplier", "expected a number above zero")
    }
}
