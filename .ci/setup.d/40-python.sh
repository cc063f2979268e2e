# shellcheck shell=bash
# The image's version of Python, in conda-forge's build, which is the one in Ray's images.

version=$(sed -n 's/^ARG BASE=.*python:\([0-9.]*\)-slim$/\1/p' docker/Dockerfile)
conda_install python "python=${version:?}" pip
export TEST_OTHER_PYTHON=$TOOLS/python/bin/python3
"$TEST_OTHER_PYTHON" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    --requirement requirements/test.txt
