name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  campaign:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/fuzz
        with:
          seconds: 7200

  checks:
    runs-on: ubuntu-latest
    # The guest kernels are installed from Debian 12 packages.
    container: rust:1-bookworm
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        script: [check-example, check-install, check-oss-fuzz, check-oss-fuzz coverage, fuzz-parsers, linux-guests]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory '*' && rustup component add rust-src
      - run: scripts/${{ matrix.script }}
