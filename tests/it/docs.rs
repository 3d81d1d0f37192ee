//! The manual is true: its commands run, its config snippets load and its links lead somewhere.
//!
//! | Fence | What is done with it |
//! | --- | --- |
//! | `sh` | Each line with a `hashloom` command is run. A server's flags are only checked. |
//! | `sh no-run` | Only checked: it is slow, or needs a GPU, root or a file of the reader's. |
//! | `toml` | Loaded by `hashloom check`. It is the file that later commands on the page name. |
//! | `python` | Run, with the program on the path. |
//!
//! "Launch a chain" is also followed in full, with a real node and a real compiler.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use tempfile::TempDir;

use crate::support::{Folder, Node, Process, free_port, repository};

/// Stands for the program in a page's commands, and never lets it serve or connect. The daemon's
/// flags go to `check`. So do the global flags of a command that is only parsed, which `--help` at
/// its end brings about.
const SHELL_FUNCTION: &str = r#"
hashloom() {
    local whole=("$@") globals=() file=
    while [[ $1 =~ ^(-[acdt]|--(algorithm|config|devices|threads|log-level|log-format))$ ]]; do
        shift 2
    done
    for ((i = 0; i < ${#whole[@]}; i++)); do
        case ${whole[i]} in
            -c | --config) file=${whole[i + 1]}; globals+=(-c "$file") ;;
            -a | --algorithm) globals+=(-a "${whole[i + 1]}") ;;
        esac
    done
    local leading=("${whole[@]:0:${#whole[@]}-$#}")
    if [[ $MODE = parse && $file && ! -e $file ]]; then
        "$PROGRAM" "${whole[@]}" --help
    elif [[ ${#whole[@]} = 0 || $1 =~ ^(-h|--help|-V|--version)$ ]]; then
        "$PROGRAM" "${whole[@]}"
    elif [[ $# = 0 || $1 = run || $1 = -* ]]; then
        [[ $1 = run ]] && shift
        "$PROGRAM" check "${leading[@]}" "$@"
    elif [[ $MODE = parse || $1 = nano || $1 = pool ]]; then
        "$PROGRAM" "${whole[@]}" --help && "$PROGRAM" check "${globals[@]}"
    else
        "$PROGRAM" "${whole[@]}"
    fi
}
"#;

#[derive(Default)]
struct Page {
    /// Each fenced block's label and text.
    blocks: Vec<(String, String)>,
    links: Vec<String>,
    anchors: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let (mut page, mut text, mut label) = (Self::default(), String::new(), String::new());
        for event in Parser::new_ext(&fs::read_to_string(path).unwrap(), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    label = match kind {
                        CodeBlockKind::Fenced(label) => label.to_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Text(piece) | Event::Code(piece) => text += &piece,
                Event::End(TagEnd::CodeBlock) => page.blocks.push((label.clone(), text.clone())),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                _ => {}
            }
        }
        page
    }
}

/// As GitHub makes them.
fn anchor(heading: &str) -> String {
    let kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
    heading.to_lowercase().replace(' ', "-").chars().filter(kept).collect()
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let others = [
        "README.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "kernels/README.md",
        "kernels/PERFORMANCE.md",
        "src/source/stratum/HABITS.md",
    ];
    docs.chain(others.map(repository)).collect()
}

/// The lines that call the program, without any `&` that sends them to the background.
fn commands(block: &str) -> Vec<String> {
    let calls_it = |line: &&str| {
        let mut parts =
            line.split('|').map(|part| part.split_whitespace().find(|word| !word.contains('=')));
        parts.any(|program| program == Some("hashloom"))
    };
    let joined = block.replace("\\\n", " ");
    joined.lines().filter(calls_it).map(|line| format!("{line} ").replace(" & ", " ")).collect()
}

/// An empty folder, apart from the example files that a checkout has.
struct Reader {
    folder: TempDir,
    failures: Vec<String>,
}

impl Reader {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["config", "examples", "README.md", "Cargo.toml"] {
            symlink(repository(name), folder.path().join(name)).unwrap();
        }
        Self { folder, failures: Vec::new() }
    }

    /// Saves `snippet` under each plain `.toml` name in the command, and runs it.
    fn try_command(&mut self, mode: &str, command: &str, snippet: &str) {
        let names = command.split_whitespace().filter(|word| word.ends_with(".toml"));
        for name in names.filter(|name| !name.contains('/') && *name != "Cargo.toml") {
            fs::write(self.folder.path().join(name), snippet).unwrap();
        }
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", &format!("{SHELL_FUNCTION}\n{command}")]);
        shell.env("PROGRAM", env!("CARGO_BIN_EXE_hashloom")).env("MODE", mode);
        shell.env("HOME", self.folder.path()).env_remove("XDG_CACHE_HOME");
        let mut process = Process::spawn(shell.current_dir(&self.folder));
        if !process.wait().success() {
            self.failures.push(format!("{command}\n{}", process.stderr()));
        }
    }
}

#[test]
fn commands_run_and_config_snippets_load() {
    let (mut failures, mut tried) = (String::new(), 0);
    for path in pages() {
        let (mut reader, mut snippet) = (Reader::new(), String::new());
        for (label, text) in Page::read(&path).blocks {
            let (mode, commands) = match label.as_str() {
                "sh" => ("run", commands(&text)),
                "sh no-run" => ("parse", commands(&text)),
                "toml" => {
                    snippet = text;
                    ("run", vec!["hashloom check -c snippet.toml".to_owned()])
                }
                "bash" | "shell" | "console" => panic!("{path:?}: label {text:?} as sh"),
                _ => continue,
            };
            tried += commands.len();
            commands.iter().for_each(|command| reader.try_command(mode, command, &snippet));
        }
        failures.extend(reader.failures.iter().map(|failure| format!("{path:?}: {failure}\n")));
    }
    assert!(failures.is_empty() && tried > 0, "{failures}");
}

/// Every line is run as it stands, but for its ports and password. A `text` block is the output of
/// the command before it.
#[test]
#[ignore = "needs npm ci in tests/interop"]
fn a_chain_is_launched_as_the_walk_through_says() {
    let folder = Folder::new();
    let node = Node::fork("1f00ffff", "loom", &folder.path("pow_hash"));
    let (node_port, pool_port) = (format!(":{}", node.port), format!(":{}", free_port()));
    let start = |line: &str| {
        let line = line.replace(":18443", &node_port).replace(":3333", &pool_port);
        let line = line.replace("hashloom ", concat!("'", env!("CARGO_BIN_EXE_hashloom"), "' "));
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("exec {}", line.replace("rpcpassword", "x"))]);
        shell
            .env("HOME", folder.path(""))
            .env_remove("XDG_CACHE_HOME")
            .env_remove("XDG_STATE_HOME");
        Process::spawn(shell.current_dir(folder.path("")))
    };
    let (mut servers, mut output, mut log) = (Vec::new(), String::new(), String::new());
    for (label, text) in Page::read(&repository("docs/launch-a-chain.md")).blocks {
        match label.as_str() {
            "toml" => drop(folder.write("loomcoin.toml", text)),
            "c" => drop(folder.write("pow_hash.c", text)),
            "text" => assert_eq!(output, text),
            _ => {
                for line in text.replace("\\\n", " ").lines() {
                    let mut process = start(line.trim_end_matches('&'));
                    if line.ends_with('&') {
                        process.wait_for_line("listening on");
                        servers.push(process);
                    } else {
                        assert!(process.wait().success(), "{line}");
                        (output, log) = (process.stdout(), log + &process.stderr());
                    }
                }
            }
        }
    }
    let first = &node.wait_for_blocks(3)[0];
    assert!(log.contains(first["block"].as_str().unwrap()), "{log}");
    servers[0].wait_for_line("accepted block");
    assert!(servers.len() == 1 && !log.contains("WARN") && !log.contains("ERROR"), "{log}");
}

#[test]
#[ignore = "needs python3"]
fn the_python_caller_gets_its_nonces() {
    let blocks = Page::read(&repository("docs/algorithms.md")).blocks;
    let (_, script) = blocks.iter().find(|(label, _)| label == "python").unwrap();
    let folder = Path::new(env!("CARGO_BIN_EXE_hashloom")).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let mut process =
        Process::spawn(Command::new("python3").args(["-c", script]).env("PATH", path));
    assert!(process.wait().success());
    assert_eq!(process.stdout().lines().filter(|line| line.starts_with("0x")).count(), 3);
}

#[test]
fn a_wrong_command_would_be_noticed() {
    let mut reader = Reader::new();
    let wrong = [
        ("run", "hashloom -o 127.0.0.1:1 -u rig --no-such-flag"),
        ("run", "hashloom run -a no-such-algorithm -o 127.0.0.1:1 -u rig"),
        ("run", "hashloom nano --no-such-flag"),
        ("run", "hashloom nano -c snippet.toml"),
        ("run", "hashloom -a no-such-algorithm pool"),
        ("parse", "hashloom -o http://127.0.0.1:1 --coinbase-addr mistyped"),
        ("run", "hashloom hash --chain no-such-stage | cat"),
        ("run", "hashloom check -c snippet.toml"),
        ("parse", "hashloom bench --seconds soon"),
    ];
    for (mode, command) in wrong {
        reader.try_command(mode, &commands(command)[0], "no_such_key = 1");
    }
    assert_eq!(reader.failures.len(), wrong.len(), "{:#?}", reader.failures);
}

#[test]
fn relative_links_resolve() {
    let mut broken = Vec::new();
    for path in pages() {
        for link in Page::read(&path).links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor = || Page::read(&target).anchors.iter().any(|known| known == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{path:?}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
