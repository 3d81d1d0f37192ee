//! `hashloom emit`.

use hashloom_kernels::{Chip, Pass, Passes, SearchKernel, Tuning};
use tracing::warn;

use super::{Context, print};
use crate::failure::Failure;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Ptx,
    Opencl,
    C,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A GPU's search kernel, or portable C99 with which a node verifies a header
    #[arg(long, ignore_case = true, default_value = "ptx")]
    target: Language,
    /// The NVIDIA chip to tune for
    #[arg(long, value_parser = parse_arch, default_value = "sm_90")]
    arch: u32,
    /// Only this one of a long chain's kernels, from 1 on; each is a module of its own
    #[arg(long, value_name = "N")]
    pass: Option<std::num::NonZeroUsize>,
}

fn parse_arch(text: &str) -> Result<u32, &'static str> {
    let digits = text.trim().to_ascii_lowercase().replace("sm_", "");
    let arch = digits
        .trim_end_matches(['a', 'f'])
        .parse()
        .ok()
        .filter(|arch| matches!(arch, 50 | 52 | 53 | 60..=62 | 70 | 72 | 75..1000));
    arch.ok_or("expected a chip from sm_50 on, such as sm_90")
}

pub(super) fn run(arguments: &Arguments, context: &Context) -> Result<(), Failure> {
    let algorithm = context.one_algorithm()?;
    let each_pass = |text: &dyn Fn(&Pass) -> String| -> Result<String, Failure> {
        let passes = Passes::new(&algorithm);
        match (passes.all(), arguments.pass) {
            (all, None) => Ok(Vec::from_iter(all.iter().map(text)).join("\n")),
            (all, Some(number)) => all.get(number.get() - 1).map(text).ok_or_else(|| {
                Failure::Usage(format!("--pass: {} has {}", algorithm.name, all.len()))
            }),
        }
    };
    let text = match arguments.target {
        Language::Ptx => each_pass(&|pass| {
            let tuning = Tuning::for_nvidia(pass, arguments.arch);
            SearchKernel::ptx(pass, tuning, Chip::of_arch(arguments.arch)).text
        })?,
        Language::Opencl => each_pass(&|pass| SearchKernel::opencl(pass).text)?,
        Language::C => {
            if algorithm.chain().has_key() {
                warn!(
                    "this C computes the keyed hash for whoever has it: keep it as secret as the key"
                );
            }
            algorithm.portable_c()
        }
    };
    print(text.trim_end())
}
