//! `hashloom emit`.

use hashloom_kernels::{SearchKernel, Tuning};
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
    let text = match arguments.target {
        Language::Ptx => {
            SearchKernel::new(&algorithm, SearchKernel::default_tuning(&algorithm, arguments.arch))
                .ptx(arguments.arch)
        }
        Language::Opencl => SearchKernel::new(&algorithm, Tuning::PLAIN).opencl(),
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
