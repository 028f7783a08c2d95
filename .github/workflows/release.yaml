# Publishes what `./dev dist` makes, under this repository's own name. docs/development.md describes it.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Name the image after the repository and the tag
        run: |
          source tests/lab/tools.sh
          [[ $GITHUB_REF_NAME == "v$(crate_version)" ]] || die "the tag is not the version in Cargo.toml"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"

      - name: Build
        run: ./dev dist dist

      - name: Push the image
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy "oci-archive:$(echo dist/*.oci.tar)" "docker://$IMAGE"

      - name: Publish the files
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
