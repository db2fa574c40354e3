name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: x86_64}
          - {runner: ubuntu-24.04-arm, arch: aarch64}
    runs-on: ${{ matrix.runner }}
    # An old glibc, so that the wheel installs wherever torch's does.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version: stable, cache: false}
      - run: /opt/python/cp312-cp312/bin/python -m build --outdir built
      - run: auditwheel repair --wheel-dir dist built/*.whl
      - if: matrix.arch == 'x86_64'
        run: cp built/*.tar.gz dist/
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.runner }}", path: dist}

  macos:
    runs-on: macos-14
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
      # Python is a universal binary here, but Go compiles for one architecture.
      _PYTHON_HOST_PLATFORM: macosx-14.0-arm64
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version: stable}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pipx run build --wheel
      - uses: actions/upload-artifact@v4
        with: {name: macos-14, path: dist}

  train:
    needs: [linux, macos]
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-14]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: actions/download-artifact@v4
        with: {name: "${{ matrix.runner }}", path: dist}
      - run: pip install dist/*.whl scikit-learn
      - run: rhgnn doctor && rhgnn train digits --epochs 50
