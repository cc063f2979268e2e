"""Asks a sidecar on loopback what Prometheus and the kubelet would."""

import http.client
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families


def fetch(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def samples(text):
    """Keyed like `live_files` and `cuts_total{punch}`."""
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = "".join(f"{{{value}}}" for value in sample.labels.values())
            found[sample.name.removeprefix("logsidecar_") + labels] = sample.value
    return found


def scrape(port):
    return samples(fetch(port, "/metrics")[1])
