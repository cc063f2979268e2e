# shellcheck shell=bash
# What the scripts here share. Each runs a file of tests in a place that CI does not have.

set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
repository=${here%/tests/environments}
arguments=("$@")
export VENV=${VENV:-$repository/.venv}

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# needs 'DEBIAN PACKAGES' PROGRAM...
needs() {
    local packages=$1 program
    shift
    ((EUID == 0)) || fail "needs root"
    for program in "$@"; do
        command -v "$program" >/dev/null ||
            fail "needs $program: apt-get install --no-install-recommends $packages"
    done
    [[ -x $VENV/bin/pytest ]] || python3 "$repository/dev.py" setup test
}

# isolated UNSHARE_FLAG...: runs this script again in those namespaces, in an empty directory.
isolated() {
    [[ -z ${ISOLATED_IN-} ]] || return 0
    ISOLATED_IN=$(mktemp -d /var/tmp/logsidecar-environment.XXXXXX)
    export ISOLATED_IN
    trap 'rm -rf --one-file-system "$ISOLATED_IN"' EXIT
    env --chdir="$ISOLATED_IN" unshare "$@" bash "$here/${0##*/}" "${arguments[@]}" && exit
    find "$ISOLATED_IN" -maxdepth 1 -name '*.log' -exec tail -v -n 10 {} + >&2
    exit 1
}

# patiently WHAT COMMAND...: until it succeeds.
patiently() {
    local what=$1 deadline=$((SECONDS + 60))
    shift
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for $what"
        sleep 0.2
    done
}

# The repository may be read-only there.
# shellcheck disable=SC2034
pytest=("$VENV/bin/python" -m pytest -v -n0 -p no:cacheprovider --timeout 1200 "$@")
