//! What NVIDIA's assembler makes of the built-in kernels, so that a slowdown shows without a GPU.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{built_in_names, run};

/// The most ALU instructions that these kernels may have on sm_90: about 1 % above today's. They are
/// straight-line code, whose rate follows from that count.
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

/// The module of each pass.
fn modules(algorithm: &str, arch: &str) -> Vec<String> {
    const FIRST_LINE: &str = "// hashloom's search kernel";
    let ptx = run(&["emit", "-a", algorithm, "--target", "ptx", "--arch", arch], "").results();
    ptx.split(FIRST_LINE).skip(1).map(|rest| FIRST_LINE.to_owned() + rest.trim_end()).collect()
}

/// A folder with `kernel.cubin` in it, and the assembler's report.
fn assemble(ptx: &str, arch: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.ptx"), ptx).unwrap();
    // CUDA 13 has dropped Pascal.
    let assembler = if arch == "sm_61" { "ptxas-12" } else { "ptxas" };
    let arguments = ["-v", "-arch", arch, "kernel.ptx", "-o", "kernel.cubin"];
    let report = tool(assembler, &arguments, folder.path());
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

/// Each pass of each built-in algorithm.
fn assert_every_kernel_assembles(arch: &str) {
    let mut seen = HashSet::new();
    for name in &built_in_names() {
        let budget = ALU_BUDGETS.iter().find(|it| it.0 == name).map(|it| it.1 as u64);
        for ptx in modules(name, arch).into_iter().filter(|ptx| seen.insert(ptx.clone())) {
            let (folder, report) = assemble(&ptx, arch);
            let (before, _) = report.split_once(" bytes spill stores").unwrap();
            let spilled: u64 = before.rsplit(' ').next().unwrap().parse().unwrap();
            // Where registers are short, some spilling is faster than fewer threads.
            let most = if budget.is_some() && arch != "sm_61" { 32 } else { 2048 };
            assert!(spilled < most, "{name}, {}: {report}", ptx.lines().next().unwrap());
            let size = folder.path().join("kernel.cubin").metadata().unwrap().len();
            assert!(size > INSTRUCTION_BYTES * budget.unwrap_or(0) / 2, "{name} on {arch}");
        }
    }
    assert!(seen.len() > 2 * ALU_BUDGETS.len());
}

#[test]
#[ignore = "needs ptxas, and CUDA 12's as ptxas-12"]
fn every_kernel_assembles_for_pascal_and_turing_with_little_spilling() {
    ["sm_61", "sm_75"].into_iter().for_each(assert_every_kernel_assembles);
}

#[test]
#[ignore = "needs ptxas"]
fn every_kernel_assembles_for_ampere_and_blackwell_with_little_spilling() {
    ["sm_86", "sm_120"].into_iter().for_each(assert_every_kernel_assembles);
}

#[test]
#[ignore = "needs ptxas, cuobjdump and nvdisasm"]
fn hopper_kernels_keep_their_budgets_and_avoid_what_stalls() {
    for (algorithm, budget) in ALU_BUDGETS {
        let [ptx] = &modules(algorithm, "sm_90")[..] else { panic!("{algorithm} has passes") };
        let code = disassemble(&assemble(ptx, "sm_90").0);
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
