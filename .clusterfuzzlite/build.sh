#!/usr/bin/env bash
# Builds the fuzz targets into $OUT, for OSS-Fuzz and ClusterFuzzLite.
set -eu
cd "$SRC/bpfdiff"
# Both services forbid child processes. With this variable set at compile time, a target never forks.
export BPFDIFF_SINGLE_PROCESS=1
if [[ $SANITIZER == coverage ]]; then
  # The services' LLVM is older than rustc's. See fuzz/src/raw_profile.rs.
  export RUSTFLAGS="$RUSTFLAGS --cfg raw_profile_version_10"
fi

for target in differential bytecode; do
  # In a coverage build, the image's `cargo` wrapper runs `cargo build` with the same output path.
  cargo fuzz build -O "$target"
  cp "${CARGO_TARGET_DIR:-target}/x86_64-unknown-linux-gnu/release/$target" "$OUT"
  zip --quiet --junk-paths "$OUT/${target}_seed_corpus.zip" "seeds/$target"/*
  cp .clusterfuzzlite/target.options "$OUT/$target.options"
done
