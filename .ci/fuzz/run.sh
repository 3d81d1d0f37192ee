#!/usr/bin/env bash
# Fuzzes each target in turn. It needs `cargo install --locked cargo-fuzz` and a C++ compiler.
# usage: .ci/fuzz/run.sh [SECONDS_EACH [TARGET...]]
set -euo pipefail
cd "$(dirname "$0")"

seconds="${1:-180}"
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] || mapfile -t targets < <(cargo fuzz list --fuzz-dir .)

# The parsers are safe Rust, so no sanitizer is needed, and stable Rust will do.
options=(--fuzz-dir . --sanitizer none --codegen-units 16)
cp ../../Cargo.lock .
cargo fuzz build "${options[@]}"
for target in "${targets[@]}"; do
    echo "=== $target"
    mkdir -p "corpus/$target"
    cargo fuzz run "${options[@]}" "$target" "corpus/$target" "seeds/$target" -- \
        -max_total_time="$seconds" -timeout=10 -rss_limit_mb=512 -print_final_stats=1
done
