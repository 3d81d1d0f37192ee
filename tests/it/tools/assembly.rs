//! What NVIDIA's assembler makes of the built-in kernels, so that a slowdown shows without a GPU.

use std::path::Path;
use std::process::Command;

use hashloom_kernels::{Accept, ByteOrder, Layout, ProofOfWork, Rule, SearchKernel};
use tempfile::TempDir;

use super::run;

/// The most ALU instructions that each kernel may have on sm_90: about 1 % above today's.
const ALU_BUDGETS: [(&str, usize); 16] = [
    ("bsl", 6795),
    ("sha256d", 1605),
    ("sha256t", 2375),
    ("sha256q", 3205),
    ("blake2b", 1245),
    ("luffa", 2585),
    ("sia", 1300),
    ("nano", 1278),
    ("decred", 375),
    ("sha3x", 10080),
    ("sha3t", 10085),
    ("sha3d", 6725),
    ("sha512256d", 4415),
    ("sha256dt", 1605),
    ("sha256csm", 1605),
    ("knots", 1305),
];
const ALU_PIPE: [&str; 8] = ["LOP3", "SHF", "PRMT", "IADD3", "LEA", "ISETP", "SEL", "MOV"];

const INSTRUCTION_BYTES: u64 = 16;

/// All that it prints.
fn tool(name: &str, arguments: &[&str], folder: &Path) -> String {
    let output = Command::new(name).args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// A folder with `kernel.cubin` in it, and the assembler's report.
fn assemble(algorithm: &str, arch: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let ptx = run(&["emit", "-a", algorithm, "--target", "ptx", "--arch", arch], "").results();
    std::fs::write(folder.path().join("kernel.ptx"), ptx).unwrap();
    let arguments = ["-v", "-arch", arch, "kernel.ptx", "-o", "kernel.cubin"];
    let report = tool("ptxas", &arguments, folder.path());
    (folder, report)
}

/// The kernel's instructions, without their predicates.
fn disassemble(folder: &TempDir) -> Vec<String> {
    let instruction = |line: &str| {
        let text = line.split_once("*/")?.1.split_once(';')?.0;
        Some(
            text.split_whitespace()
                .filter(|word| !word.starts_with('@'))
                .collect::<Vec<_>>()
                .join(" "),
        )
    };
    tool("cuobjdump", &["--dump-sass", "kernel.cubin"], folder.path())
        .lines()
        .filter_map(instruction)
        .collect()
}

fn count(code: &[String], starts: &[&str]) -> usize {
    code.iter()
        .filter(|instruction| starts.iter().any(|start| instruction.starts_with(start)))
        .count()
}

#[test]
#[ignore = "needs ptxas, cuobjdump and nvdisasm"]
fn every_kernel_assembles_for_every_chip_without_spilling() {
    for arch in ["sm_75", "sm_86", "sm_120"] {
        for (algorithm, budget) in ALU_BUDGETS {
            let (folder, report) = assemble(algorithm, arch);
            let bytes_of = |kind: &str| -> u64 {
                let (before, _) = report.split_once(&format!(" bytes {kind}")).unwrap();
                before.rsplit(' ').next().unwrap().parse().unwrap()
            };
            let spilled = bytes_of("spill stores") + bytes_of("spill loads");
            assert!(spilled.max(bytes_of("stack frame")) < 64, "{algorithm}: {report}");
            let size = folder.path().join("kernel.cubin").metadata().unwrap().len();
            assert!(size > INSTRUCTION_BYTES * budget as u64, "{algorithm} on {arch}");
        }
    }
}

#[test]
#[ignore = "needs ptxas"]
fn a_device_compiles_the_same_machine_code_as_emit_shows() {
    for chain in ["sha256+sha256", "blake2b-512+sha256+luffa-512"] {
        let (folder, pow) = (assemble(chain, "sm_90").0, usual_pow(chain));
        let kernel = SearchKernel::new(&pow, SearchKernel::default_tuning(&pow, 90));
        std::fs::write(folder.path().join("own.ptx"), String::from_iter(kernel.ptx_modules(90)))
            .unwrap();
        tool("ptxas", &["-v", "-arch", "sm_90", "own.ptx", "-o", "own.cubin"], folder.path());
        let read = |name| std::fs::read(folder.path().join(name)).unwrap();
        assert!(read("own.cubin") == read("kernel.cubin"), "{chain}");
    }
}

fn usual_pow(chain: &str) -> ProofOfWork {
    let rule = Rule { compare_bytes: 32, compare_order: ByteOrder::Little, accept: Accept::AtMost };
    ProofOfWork::new(chain.parse().unwrap(), Layout::BITCOIN, rule).unwrap()
}

#[test]
#[ignore = "needs ptxas and nvlink"]
fn a_long_kernels_modules_link_for_every_chip_within_its_registers() {
    let pow = usual_pow("sha512+luffa-384+bls12-381-reduce+sha3-256");
    for chip in [75, 120] {
        let (folder, arch) = (tempfile::tempdir().unwrap(), format!("-arch=sm_{chip}"));
        let kernel = SearchKernel::new(&pow, SearchKernel::default_tuning(&pow, chip));
        let registers = kernel.max_registers().unwrap();
        let assemble = |(number, ptx): (usize, String)| {
            let (object, limit) = (format!("{number}.cubin"), format!("-maxrregcount={registers}"));
            std::fs::write(folder.path().join("module.ptx"), ptx).unwrap();
            tool("ptxas", &["-c", &arch, &limit, "module.ptx", "-o", &object], folder.path());
            object
        };
        let objects: Vec<String> = kernel.ptx_modules(chip).enumerate().map(assemble).collect();
        let mut arguments = vec!["-v", &arch, "-o", "kernel.cubin"];
        arguments.extend(objects.iter().map(String::as_str));
        let report = tool("nvlink", &arguments, folder.path());
        let used = report.split_once("used ").unwrap().1.split(' ').next().unwrap();
        assert!(objects.len() > 2 && used.parse::<u32>().unwrap() <= registers, "{report}");
    }
}

#[test]
#[ignore = "needs ptxas, cuobjdump and nvdisasm"]
fn hopper_kernels_keep_their_budgets_and_avoid_what_stalls() {
    for (algorithm, budget) in ALU_BUDGETS {
        let code = disassemble(&assemble(algorithm, "sm_90").0);
        let alu = count(&code, &ALU_PIPE);
        assert!(alu <= budget && alu > budget * 9 / 10, "{algorithm} has {alu} ALU instructions");
        assert_eq!(count(&code, &["IMAD.HI", "STL", "LDL"]), 0, "{algorithm}");
        // A step takes a few, to turn an index into a nonce.
        assert!(count(&code, &["IMAD.WIDE"]) <= 3, "{algorithm}");
        // It may finish a 64-bit add that the ALU began, but not carry on a chain of its own.
        assert!(count(&code, &["IMAD.X"]) <= count(&code, &["IADD3 "]), "{algorithm}");
        // Three reads from one of the two register banks take an extra cycle.
        let clashes = |instruction: &&String| {
            let registers = instruction
                .split([' ', ',', '.'])
                .filter_map(|word| word.strip_prefix('R')?.parse::<u32>().ok());
            matches!(registers.collect::<Vec<_>>()[..], [_, a, b, c] if a % 2 == b % 2 && b % 2 == c % 2)
        };
        assert!(code.iter().filter(clashes).count() < alu / 50, "{algorithm}");
    }
}
