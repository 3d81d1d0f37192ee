//! `hashloom emit`.

use hashloom_kernels::{SearchKernel, Tuning};

use super::{Context, print};
use crate::failure::Failure;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Ptx,
    Opencl,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The language to print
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
    };
    print(text.trim_end())
}
