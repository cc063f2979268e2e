# From the repository's root: docker build -f docker/Dockerfile -t logsidecar:0.3.0 .
# BASE needs Python 3.11 or later with venv, CA certificates, time-zone data and coreutils 8.31.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements/extras.txt ./
RUN python3 -m venv /opt/logsidecar \
    && /opt/logsidecar/bin/pip install --no-compile --no-deps --only-binary :all: -r extras.txt
COPY pyproject.toml README.md ./
COPY logsidecar logsidecar
# Nothing can write bytecode at run time, and without it every start costs several times the CPU.
# It is unchecked because builders may change the sources' times. The checkout's umask may be strict.
RUN /opt/logsidecar/bin/pip install --no-compile --no-deps . \
    && /opt/logsidecar/bin/pip check \
    && /opt/logsidecar/bin/pip uninstall --yes pip setuptools \
    && /opt/logsidecar/bin/python -m compileall -q -f --invalidation-mode unchecked-hash \
        /opt/logsidecar/lib \
    && chmod -R a+rX /opt/logsidecar

FROM ${BASE}
LABEL org.opencontainers.image.title="logsidecar" \
    org.opencontainers.image.description="Tail, rotate without loss, compress and forward logs"
COPY --from=build /opt/logsidecar /opt/logsidecar
ENV PATH=/opt/logsidecar/bin:$PATH
# The official Python images ship the standard library without bytecode. The next two commands fail
# the build on a base that lacks something. A new named volume takes the mode of /tmp/ray.
RUN python -m compileall -q -x '/(test|tests|site-packages|idlelib|lib2to3)/' \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && python -c "import zoneinfo; zoneinfo.ZoneInfo('America/Los_Angeles')" \
    && env --block-signal=TERM true \
    && install -d -m 1777 /tmp/ray \
    && install -d /etc/logsidecar
# Ray's uid and gid, as only a log's owner can cut it. Any other uid works too.
USER 1000:100
# The kernel drops a first process's SIGTERM while Python starts, unless it is blocked.
ENTRYPOINT ["env", "--block-signal=TERM", "logsidecar"]
CMD ["run"]
