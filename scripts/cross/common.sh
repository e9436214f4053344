# shellcheck shell=bash
# Builds for other systems, in the profile `cross`. Source this from the root of the checkout.

source scripts/checks.sh

# need PROGRAM PACKAGE
# Installs a Debian package, unless its program is there already.
need() {
  command -v "$1" >/dev/null && return
  command -v apt-get >/dev/null || fail "$1 was not found: install it"
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qqy "$2"
}

need jq jq
target_folder=$(cargo metadata --no-deps --format-version 1 | jq -r .target_directory)

# cross TARGET SUBCOMMAND ARGUMENT...
# Runs cargo for a target. If rustup cannot add that, the standard library is built from its source. The
# arguments of clippy must include `--`.
cross() {
  local arguments=("$2" --locked --profile cross --target "$1")
  if has_library "$1" || rustup target add "$1" >/dev/null 2>&1; then
    cargo "${arguments[@]}" "${@:3}"
  else
    local toolchain
    # The standard library's crates then count as dependencies that nothing uses.
    [[ $2 != clippy ]] || set -- "$@" --force-warn unused-crate-dependencies
    toolchain=$(toolchain_with_source)
    PATH=$toolchain/bin:$PATH RUSTC_BOOTSTRAP=1 cargo "${arguments[@]}" -Zbuild-std=std,panic_abort "${@:3}"
  fi
}

has_library() {
  [[ -d $(rustc --print target-libdir --target "$1") ]]
}

# Prints the folder of a toolchain that has the standard library's source. If the installed one has none, a
# copy of it gets conda-forge's.
toolchain_with_source() {
  local installed version copy
  installed=$(rustc --print sysroot)
  if [[ -d $installed/lib/rustlib/src ]]; then
    echo "$installed"
    return
  fi
  version=$(rustc --version | cut -d ' ' -f 2)
  copy=$target_folder/rust-$version
  if [[ ! -d $copy/lib/rustlib/src ]]; then
    command -v micromamba >/dev/null ||
      fail "rustup cannot add the target: install the target, or rust-src, or micromamba to fetch that"
    rm -rf "$copy"
    micromamba create -qy -p "$copy/source" -c conda-forge --no-deps "rust-src=$version" >&2 || exit
    cp -a "$installed/bin" "$installed/lib" "$copy" || exit
    cp -a "$copy/source/lib/rustlib/src" "$copy/lib/rustlib" || exit
  fi
  echo "$copy"
}
