#!/usr/bin/env bash
# Builds the release archives and their SHA256SUMS, in target/archives.
# usage: deploy/release.sh [linux] [windows]     (both by default; linux includes HiveOS's package)
#
# It runs on Linux, and needs jq, zip and:
#   linux     pip install cargo-zigbuild, in an active virtual environment
#   windows   rustup target add x86_64-pc-windows-gnu, and MinGW (gcc-mingw-w64-x86-64-win32)
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

# Ubuntu 18.04's, on which older HiveOS images are built. A static binary would run anywhere, but
# could not load a GPU driver.
glibc=2.27

fail() {
    echo "error: $1" >&2
    exit 2
}

need() {
    command -v "$1" >/dev/null || fail "$1 is missing; the top of $0 says what to install"
}

# The licences of the crates in a binary ask that they go with it.
crate_licences() {
    local used name version manifest licence
    used=$(cargo tree --quiet --locked --target "$1" --edges normal --prefix none | cut -d' ' -f1,2)
    cargo metadata --quiet --locked --format-version 1 --filter-platform "$1" |
        jq -r '.packages[] | select(.source) | [.name, .version, .manifest_path, .license] | @tsv' |
        while IFS=$'\t' read -r name version manifest licence; do
            grep -qxF "$name v$version" <<<"$used" || continue
            printf '\n======== %s %s (%s)\n\n' "$name" "$version" "$licence"
            find "${manifest%/*}" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copy\|notice\)[^/]*' \
                -print0 | sort -z | xargs -0 --no-run-if-empty cat
        done
}

# usage: fill FOLDER TARGET PROGRAM FILE...
fill() {
    mkdir "$1"
    cp -r "$target_folder/$2/release/$3" LICENSE LICENSE-APACHE LICENSE-MIT "${@:4}" "$1"
    crate_licences "$2" >"$1/LICENSE-THIRD-PARTY"
}

# The manual, with every file that it links to.
add_manual() {
    cp -r --parents {README,CHANGELOG,CONTRIBUTING}.md config docs examples kernels/*.md \
        src/source/stratum/HABITS.md src/work/built_in.toml \
        deploy/{*.service,alerts.yml,daemonset.yaml,Containerfile} "$1"
}

# usage: pack FOLDER ARCHIVE
pack() {
    tar --create --gzip --sort=name --owner=0 --group=0 --directory "$staging" --file "$archives/$2" "$1"
}

build_linux() {
    local target=x86_64-unknown-linux-gnu name=hashloom-$version-x86_64-linux
    cargo zigbuild --locked --release --bin hashloom --target "$target.$glibc"
    fill "$staging/$name" $target hashloom
    add_manual "$staging/$name"
    pack "$name" "$name.tar.gz"

    # HiveOS takes all before the last hyphen for the miner's name, and wants a folder of that name.
    fill "$staging/hashloom" $target hashloom deploy/hiveos/*
    sed -i "s/^CUSTOM_VERSION=/&$version/" "$staging/hashloom/h-manifest.conf"
    pack hashloom "hashloom-${version//-/_}_hiveos.tar.gz"
}

build_windows() {
    local target=x86_64-pc-windows-gnu name=hashloom-$version-x86_64-windows
    cargo build --locked --release --bin hashloom --target $target
    fill "$staging/$name" $target hashloom.exe
    add_manual "$staging/$name"
    (cd "$staging" && zip --quiet --recurse-paths -X "$name.zip" "$name")
    mv "$staging/$name.zip" "$archives"
}

[ $# -gt 0 ] || set -- linux windows
need jq
for system; do
    case $system in
        linux) need cargo-zigbuild ;;
        windows) need zip && need x86_64-w64-mingw32-gcc ;;
        *) fail "there is no archive for $system; name linux or windows" ;;
    esac
done

workspace=$(cargo metadata --no-deps --format-version 1)
version=$(jq -r '.packages[] | select(.name == "hashloom") | .version' <<<"$workspace")
target_folder=$(jq -r .target_directory <<<"$workspace")
archives=$target_folder/archives
staging=$(mktemp -d)
trap 'rm -r "$staging"' EXIT
mkdir -p "$archives"
# Only this version's are summed and published.
find "$archives" -name 'hashloom-*' ! -name "hashloom-$version-x86_64-*" \
    ! -name "hashloom-${version//-/_}_hiveos.tar.gz" -delete

for system; do
    "build_$system"
done
cd "$archives"
sha256sum hashloom-* | tee SHA256SUMS
