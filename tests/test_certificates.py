"""The system's certificates are left out of aiohttp's own contexts, and of no other."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from logsidecar import certificates


def trusted():
    return len(ssl.create_default_context().get_ca_certs())


def test_other_threads_and_later_contexts_have_them():
    if not (count := trusted()):
        pytest.skip("this system has no file of certificates")
    with certificates.not_loaded(), ThreadPoolExecutor() as threads:
        assert (trusted(), threads.submit(trusted).result()) == (0, count)
    assert trusted() == count
