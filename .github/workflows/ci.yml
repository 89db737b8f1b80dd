name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        node: ["20.19", "22", "24", "26"]
    # .ci/run installs Debian 12's packages, as root. The tests trace system calls and mount small file systems.
    container:
      image: node:${{ matrix.node }}-bookworm
      options: --init --privileged
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run
