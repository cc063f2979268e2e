# Runs the checks, and on a tag such as v1.2.3 builds the wheel and pushes the image.
# The variable IMAGE names the image without its tag: registry.example.com/team/logsidecar.
# Any registry but GitHub's own also needs the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # .ci/run needs Debian and root. The tests make loop devices and run containers, whose overlay
    # cannot lie on this container's own.
    container:
      image: python:3.11-bookworm
      options: --privileged --init --cgroupns=host
      volumes: ["/dev:/dev", /tmp, /var/tmp]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Trust the checkout, which another user owns
        run: git config --global --add safe.directory '*'
      # The node needs cgroups of version 1, which GitHub's runners do not have.
      - run: .ci/run --ignore tests/kubernetes/node

  release:
    if: github.ref_type == 'tag'
    needs: checks
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Build the wheel, whose version must be the tag's
        run: |
          python -m pip wheel --no-deps --wheel-dir dist .
          ls "dist/logsidecar-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
      - name: Build and push the image
        env:
          IMAGE: ${{ vars.IMAGE }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          image=${IMAGE:?set the repository variable IMAGE}:${GITHUB_REF_NAME#v}
          docker build --file docker/Dockerfile --tag "$image" .
          docker run --rm "$image" --version
          docker login --username "$REGISTRY_USER" --password-stdin "${image%%/*}" <<<"$REGISTRY_PASSWORD"
          docker push "$image"
