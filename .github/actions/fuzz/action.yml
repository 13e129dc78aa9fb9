name: bpfdiff
description: Fuzzes an eBPF runtime, caches the corpus, uploads the report, and fails if there is a finding or too little was compared.

inputs:
  seconds:
    description: Duration of the campaign in seconds
    default: "120"
  checkout:
    description: Path to a working copy of rbpf or solana-sbpf
  plugin:
    description: A bpf_conformance plugin, as NAME=COMMAND
  library:
    description: A shared library, as NAME=PATH
  server:
    description: A server for the persistent protocol, as NAME=COMMAND
  profile:
    description: A runtime profile, as NAME=FILE
  known-issues:
    description: Path to a known-issues file
  name:
    description: Prefix of the corpus cache key, and name of the uploaded artifact
    default: bpfdiff

runs:
  using: composite
  steps:
    # GitHub checks an action out without `.git`, and its ref can be a branch, so a digest of the sources stands for the commit.
    - id: sources
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH/../../.."
        digest=$(find Cargo.toml Cargo.lock crates -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
        echo "key=bpfdiff-binary-${ImageOS:-}-$RUNNER_ARCH-${digest%% *}" >>"$GITHUB_OUTPUT"
    - id: binary
      if: ${{ !inputs.checkout }}
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/bpfdiff-binary
        key: ${{ steps.sources.outputs.key }}
    - uses: actions/cache/restore@v6
      with:
        path: bpfdiff-out/corpus
        key: ${{ inputs.name }}-corpus-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-corpus-
    - shell: bash
      env:
        RUSTUP_TOOLCHAIN: stable
        BPFDIFF_CHECKOUT: ${{ inputs.checkout }}
        CAMPAIGN_BINARY: ${{ runner.temp }}/bpfdiff-binary/bpfdiff
        SERVER: ${{ inputs.server }}
        PROFILE: ${{ inputs.profile }}
        DURATION: ${{ inputs.seconds }}
        PLUGIN: ${{ inputs.plugin }}
        LIBRARY: ${{ inputs.library }}
        KNOWN_ISSUES: ${{ inputs.known-issues }}
      run: |
        [[ -x $CAMPAIGN_BINARY ]] || rustup update --no-self-update stable
        "$GITHUB_ACTION_PATH/../../../scripts/campaign" "$DURATION" ${PLUGIN:+"--plugin=$PLUGIN"} \
          ${LIBRARY:+"--library=$LIBRARY"} ${SERVER:+"--server=$SERVER"} ${PROFILE:+"--profile=$PROFILE"} \
          ${KNOWN_ISSUES:+"--known-issues=$KNOWN_ISSUES"}
    # `actions/cache` would not save it after a finding.
    - if: ${{ !cancelled() && !inputs.checkout && steps.binary.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/bpfdiff-binary
        key: ${{ steps.sources.outputs.key }}
    - if: ${{ !cancelled() }}
      uses: actions/cache/save@v6
      with:
        path: bpfdiff-out/corpus
        key: ${{ inputs.name }}-corpus-${{ github.run_id }}-${{ github.run_attempt }}
    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.name }}
        path: |
          bpfdiff-out/findings
          bpfdiff-out/report.html
