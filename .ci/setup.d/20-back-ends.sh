# shellcheck shell=bash
# What tests/delivery/sinks needs: OpenSearch, an S3 server, Azure's emulator, moto, an OTLP collector
# and a Forward server. The servers start in the background, and the tests wait for them.

conda_install opensearch opensearch=3.5
conda_install seaweedfs seaweedfs=4.18
conda_install node nodejs=22
[[ -x $TOOLS/azurite/node_modules/.bin/azurite-blob ]] ||
    PATH=$TOOLS/node/bin:$PATH npm install --silent --ignore-scripts --no-audit --no-fund \
        --prefix "$TOOLS/azurite" azurite@3.37.0
export TEST_FORWARD_NODE=$TOOLS/node/bin/node
[[ -d $TOOLS/node/lib/node_modules/@fluent-org/logger ]] ||
    PATH=$TOOLS/node/bin:$PATH npm install --silent --ignore-scripts --no-audit --no-fund \
        --global --prefix "$TOOLS/node" @fluent-org/logger@1.0.10
[[ -d $TOOLS/moto/moto ]] ||
    python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
        --no-compile --target "$TOOLS/moto" 'moto[logs]==5.2.7' flask flask-cors
export TEST_ROTEL=$TOOLS/rotel/rotel/rotel-agent
[[ -x $TEST_ROTEL ]] ||
    python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
        --no-deps --target "$TOOLS/rotel" rotel==0.0.1a15

# Below the range that the kernel hands out, so none is taken before its server is up.
read -ra ports < <(python3 -c '
import itertools, random, socket

def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0

print(*itertools.islice(filter(is_free, range(random.randrange(20000, 30000), 32768)), 12))')

# shellcheck disable=SC2154  # .ci/run sets it, and removes it at the end
data=$server_logs/back-ends
mkdir -p "$data"/{opensearch,s3} "$TOOLS/opensearch/libexec/opensearch/plugins"
cp -r "$TOOLS/opensearch/libexec/opensearch/config" "$data/opensearch/"
chmod a+x "$server_logs"
chown -R nobody "$data/opensearch" "$TOOLS/opensearch/libexec/opensearch/logs"

export TEST_OPENSEARCH_URL=http://127.0.0.1:${ports[0]}
serve opensearch env OPENSEARCH_JAVA_HOME="$TOOLS/opensearch/lib/jvm" \
    OPENSEARCH_PATH_CONF="$data/opensearch/config" OPENSEARCH_TMPDIR="$data/opensearch" \
    OPENSEARCH_JAVA_OPTS='-Xms512m -Xmx512m -XX:TieredStopAtLevel=1' \
    setpriv --reuid=nobody --regid=nogroup --clear-groups \
    "$TOOLS/opensearch/libexec/opensearch/bin/opensearch" -Ediscovery.type=single-node \
    -Enetwork.host=127.0.0.1 -Ehttp.port="${ports[0]}" -Etransport.port="${ports[1]}" \
    -Epath.data="$data/opensearch/data" -Epath.logs="$data/opensearch/logs" \
    -Ecluster.routing.allocation.disk.threshold_enabled=false

export TEST_S3_URL=http://127.0.0.1:${ports[2]}
serve seaweedfs env AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test-secret \
    "$TOOLS/seaweedfs/bin/weed" server -dir="$data/s3" -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 \
    -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=50 -s3.port.iceberg=0 \
    -s3.port="${ports[2]}" -s3.port.grpc="${ports[3]}" \
    -master.port="${ports[4]}" -master.port.grpc="${ports[5]}" \
    -volume.port="${ports[6]}" -volume.port.grpc="${ports[7]}" \
    -filer.port="${ports[8]}" -filer.port.grpc="${ports[9]}"

export TEST_AZURE_URL=http://127.0.0.1:${ports[10]}
serve azurite env AZURITE_ACCOUNTS="test:$(printf test-secret | base64)" "$TOOLS/node/bin/node" \
    "$TOOLS/azurite/node_modules/.bin/azurite-blob" --blobHost 127.0.0.1 --blobPort "${ports[10]}" \
    --inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent

export TEST_MOTO_URL=http://127.0.0.1:${ports[11]}
serve moto env PYTHONPATH="$TOOLS/moto" AWS_EC2_METADATA_DISABLED=true \
    python3 -m moto.server --host 127.0.0.1 --port "${ports[11]}"
