name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # The guest kernel and DPDK are installed from Debian 12 packages.
    container: rust:1-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/checkout@v7
        with:
          repository: Alan-Jowett/bpf_conformance
          ref: f558566280d8e76c95a502cfd8014264d8668130
          path: target/bpf_conformance
          persist-credentials: false
      - run: BPF_CONFORMANCE_DIR="$PWD/target/bpf_conformance" .ci/run
