name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    # Debian 12 supplies Lavapipe 22.3 and SwiftShader.
    container: golang:1.26-bookworm
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Run every check
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          bash .ci/run
