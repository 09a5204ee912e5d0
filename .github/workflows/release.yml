# Builds the binaries for a tag such as v0.1.0, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The layer is a shared library, so Linux builds use glibc, and an old one.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: windows-latest, target: x86_64-pc-windows-msvc }
          - { runner: macos-latest, target: aarch64-apple-darwin }
          - { runner: ubuntu-latest, target: aarch64-linux-android }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      NAME: cltrace-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup target add "$TARGET"
      - name: Use the NDK's compiler
        if: contains(matrix.target, 'android')
        run: |
          tools=$ANDROID_NDK_HOME/toolchains/llvm/prebuilt/linux-x86_64/bin
          {
            echo "CARGO_TARGET_AARCH64_LINUX_ANDROID_LINKER=$tools/aarch64-linux-android26-clang"
            # Newer phones have pages of 16 KiB, and load no library that is aligned to less.
            echo "CARGO_TARGET_AARCH64_LINUX_ANDROID_RUSTFLAGS=-Clink-arg=-Wl,-z,max-page-size=16384"
            echo "CC_aarch64_linux_android=$tools/aarch64-linux-android26-clang"
            echo "AR_aarch64_linux_android=$tools/llvm-ar"
          } >>"$GITHUB_ENV"
      - run: cargo build --release --locked --target "$TARGET"
      - name: Gather the files
        run: |
          mkdir "$NAME"
          cp -r README.md ARCHITECTURE.md LICENSE-* docs "$NAME"
          if [[ $TARGET = *android ]]; then
            cp "target/$TARGET/layer/$TARGET/release/libcltrace_layer.so" "$NAME/libOpenCL.so"
          else
            cltrace=target/$TARGET/release/cltrace
            [[ $TARGET != *windows* ]] || cltrace=$cltrace.exe
            cp "$cltrace" "$NAME"
            for shell in bash fish powershell zsh; do "$cltrace" completions "$shell" -o "$NAME/completions"; done
            "$cltrace" completions man -o "$NAME/man"
          fi
          tar czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.NAME }}
          path: ${{ env.NAME }}.tar.gz

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum ./*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
