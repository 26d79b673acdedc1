name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  # It runs the dependencies' code, so it may not write.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - run: tools/deploy/check_tag.sh "$GITHUB_REF_NAME"

      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none

      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends qemu-user

      # Under CI=true a skipped test fails, and the recordings that some tests read belong to others and are not here.
      - run: env -u CI tools/deploy/release.sh --test dist

      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist

      - run: sha256sum --check --strict SHA256SUMS

      # A tag that was made on the releases page has its release already. A file that is there is never replaced.
      - name: Publish to the tag's release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          IS_PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          files=(./*.whl ./*.tar.gz SHA256SUMS)
          if gh release view "$GITHUB_REF_NAME" >/dev/null 2>&1; then
            gh release upload "$GITHUB_REF_NAME" "${files[@]}"
          else
            gh release create "$GITHUB_REF_NAME" "${files[@]}" --verify-tag --prerelease="$IS_PRERELEASE" \
              --title "hunch ${GITHUB_REF_NAME#v}" --notes "CHANGELOG.md, in each tarball, lists the changes."
          fi
