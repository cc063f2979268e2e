"""The Loki that TEST_LOKI names, or else the double. Limits that a test does not set are Loki's."""

import contextlib
import json
import os
import time
from urllib.parse import urlencode

from tests.delivery.sinks.support import logql
from tests.delivery.sinks.support.loki_double import SECOND, Entry, LokiDouble
from tests.delivery.sinks.support.servers import call, running
from tests.support.ports import free_ports
from tests.support.receiver import Receiver
from tests.support.sidecar import wait_for

_PAGE = 2000  # a larger answer would pass the limit of Loki's gRPC


@contextlib.contextmanager
def loki(directory, max_chunk_age_s=7200, **limits):
    if not (program := os.getenv("TEST_LOKI")):
        with Receiver(double := LokiDouble(max_chunk_age_s, **limits)) as receiver:
            double.url = receiver.url
            double.query = lambda query: logql.run(query, double.entries())
            yield double
        return
    http, grpc = free_ports(2)
    config = _config(directory, http, grpc)
    config["limits_config"] |= limits
    config["ingester"]["max_chunk_age"] = f"{max_chunk_age_s}s"
    (directory / "loki.yaml").write_text(json.dumps(config))
    real = _Real(f"http://127.0.0.1:{http}")
    with running(program, "-config.file=loki.yaml", cwd=directory):
        wait_for(lambda: call("GET", f"{real.url}/ready")[0] == 200, "Loki", timeout=120)
        yield real


def _config(directory, http, grpc):
    """Queries see old entries before they are flushed."""
    schema = {"from": "2024-01-01", "store": "tsdb", "object_store": "filesystem", "schema": "v13"}
    return {
        "auth_enabled": False,
        "analytics": {"reporting_enabled": False},
        "server": {
            "http_listen_address": "127.0.0.1",
            "http_listen_port": http,
            "grpc_listen_address": "127.0.0.1",
            "grpc_listen_port": grpc,
            "log_level": "error",
        },
        "common": {
            "instance_addr": "127.0.0.1",
            "path_prefix": str(directory / "loki"),
            "replication_factor": 1,
            "ring": {"kvstore": {"store": "inmemory"}},
        },
        "ingester": {
            "lifecycler": {"min_ready_duration": "0s"},
            "query_store_max_look_back_period": "240h",
        },
        "querier": {"query_ingesters_within": "0s"},
        "query_range": {"parallelise_shardable_queries": False},
        "limits_config": {"split_queries_by_interval": "0s"},
        "schema_config": {"configs": [schema | {"index": {"prefix": "index_", "period": "24h"}}]},
    }


class _Real:
    def __init__(self, url):
        self.url = url

    def entries(self, query='{service_name=~".+"}'):
        start, end = time.time_ns() - 7 * 86400 * SECOND, time.time_ns() + 600 * SECOND
        entries = []
        while True:
            asked = {"start": start, "end": end, "limit": _PAGE, "direction": "forward"}
            page = [
                Entry(int(stamp), line, more.get("structuredMetadata", {}), stream["stream"])
                for stream in self._get("query_range", query=query, **asked)
                for stamp, line, more in stream["values"]
            ]
            for entry in page:
                entry.metadata.pop("detected_level", None)
            page.sort(key=lambda entry: entry.stamp)
            if len(page) < _PAGE:
                return entries + page
            start = page[-1].stamp
            entries += [entry for entry in page if entry.stamp < start]

    def query(self, query):
        if query.startswith("{"):
            return [entry.line for entry in self.entries(query)]
        found = self._get("query", query=query, time=time.time_ns() + SECOND)
        return {"".join(each["metric"].values()): int(each["value"][1]) for each in found}

    def _get(self, route, **asked):
        apart = {"X-Loki-Response-Encoding-Flags": "categorize-labels"}
        status, body = call(
            "GET", f"{self.url}/loki/api/v1/{route}?{urlencode(asked)}", None, apart
        )
        assert status == 200, body
        return json.loads(body)["data"]["result"]
