name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # With micromamba the tests get a torch for the CPU, and not pip's with gigabytes of CUDA libraries.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      # Under CI=true a skipped test fails, and the recordings that some tests read belong to others and are not here.
      - run: env -u CI tests/run.sh
