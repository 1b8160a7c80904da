# Builds the binaries and packages of a tag such as v0.2.0, and publishes them as its release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup default 1.95
      - name: Install the compiler for static binaries
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq -y musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >> "$GITHUB_ENV"
      - run: scripts/package.py "$TARGET"
      - name: Check that the tag names this version
        run: test "$("target/$TARGET/release/hakase" --version)" = "hakase ${GITHUB_REF_NAME#v}"
      - name: Test the readers that limit their memory, since the static binary has an allocator of its own
        if: runner.os == 'Linux'
        run: |
          cargo test --locked --release --target "$TARGET" --test it -- documents:: pages::
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: target/dist/hakase*
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Publish the files with their checksums
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum hakase* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" hakase* SHA256SUMS --verify-tag \
            --notes "Read [the changelog]($GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md) before you upgrade."
