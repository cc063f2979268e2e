"""Opens a bucket and names its objects, for the sink and for whoever reads them back.

    CLUSTER/POD/SESSION/FILE.STREAM.OFFSET.zst      one range of one file
    CLUSTER/POD/SESSION/packed.STREAM.OFFSET.zst    small ranges of many; named for the first
    CLUSTER/POD/notices.TIME.ndjson                 notices of loss

A range is a segment, as in the local archive. Its header is the truth, and the key only a guide.
"""

import contextlib
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import ObjectStore, S3Store, from_url

from logsidecar import __version__, ray
from logsidecar.delivery.sinks.common.credentials import Scrubber
from logsidecar.delivery.sinks.common.hosts import host_name
from logsidecar.delivery.sinks.common.options import DEFAULT_TIMEOUT_S
from logsidecar.names import StreamName
from logsidecar.settings import Settings, SettingsError, SinkOptions, mask_url
from logsidecar.streams.segments import SUFFIXES

NO_CLUSTER = "default"
NO_SESSION = "no-session"
PACKED = "packed"
# obstore turns some failures into Python's own exceptions.
STORE_ERRORS = (BaseError, OSError, ValueError)

_MAX_NAME_CHARACTERS = 200  # so that a download fits in a file's name
_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "gs": ("GOOGLE_BASE_URL",),
    "az": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
}
_KEY_FILES = "GOOGLE_SERVICE_ACCOUNT GOOGLE_SERVICE_ACCOUNT_PATH GOOGLE_APPLICATION_CREDENTIALS"
_AZURE_CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
_GCLOUD_KEY = "~/.config/gcloud/application_default_credentials.json"
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE)_\w*(KEY|KEY_ID|SECRET|TOKEN)")
_REQUEST = re.compile(r"(?s)\A(?>.*Error performing (\w+ https?://[^/\s]+)).*? - ")
_MARKUP = re.compile(r"Server returned non-2xx status code: |<\?xml[^<>]*>|</?\w+>")
# One quick repeat spares a whole batch for one dropped connection. Real retrying is the caller's.
_RETRIES: Any = {
    "max_retries": 1,
    "retry_timeout": timedelta(seconds=5),
    "backoff": {
        "init_backoff": timedelta(seconds=0.1),
        "max_backoff": timedelta(seconds=0.2),
        "base": 2,
    },
}


def open_store(url: str, options: SinkOptions) -> ObjectStore:
    """Keys are relative to the URL's path. Reads key files, and raises SettingsError."""
    scheme, address = url.partition("://")[0], url.rstrip("/")
    timeout = timedelta(seconds=options.timeout or DEFAULT_TIMEOUT_S)
    client: Any = {"timeout": timeout, "user_agent": f"logsidecar/{__version__}"}
    config: Any = _azure_config() if scheme == "az" else {}
    try:
        parts = urlsplit(url)
        if not parts.netloc or parts.query or re.search("[@:]", parts.netloc):
            raise ValueError(f"expected {scheme}://bucket[/prefix], with the server in ENDPOINT")
        named = map(os.getenv, _ENDPOINT_VARIABLES.get(scheme, ()))
        endpoints = options.endpoint, *named, config.get("endpoint")
        if endpoint := next(filter(None, endpoints), None):
            if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", endpoint, re.ASCII):
                raise ValueError(f"its endpoint is {mask_url(endpoint)!r}; expected http(s)://host")
            config |= _endpoint_config(scheme, parts.netloc, endpoint.rstrip("/"))
            if endpoint.startswith("http:"):
                client["allow_http"] = True
        if options.ca_file:
            client["root_certificate"] = options.ca_file.read_bytes()
        if options.tls_verify is False:
            client["allow_invalid_certificates"] = True
        # obstore holds the GIL while it reads these, so let one that hangs hang here instead.
        for path in (*map(os.getenv, _KEY_FILES.split()), _GCLOUD_KEY) if scheme == "gs" else ():
            with contextlib.suppress(OSError):
                Path(os.path.expanduser(path or "")).read_bytes()
        given = {"config": config, "client_options": client, "retry_config": _RETRIES}
        if scheme == "s3":  # `from_url` garbles the key of its endpoint
            return S3Store(parts.netloc, prefix=unquote(parts.path).strip("/") or None, **given)
        return from_url(address, **given)
    except STORE_ERRORS as error:
        raise SettingsError(f"cannot use {mask_url(url)}: {explain(error)}") from None


def _endpoint_config(scheme: str, bucket: str, endpoint: str) -> dict[str, str]:
    if scheme != "s3":
        return {"base_url" if scheme == "gs" else "endpoint": endpoint}
    # In this style obstore takes the bucket to be in the endpoint already.
    style = os.getenv("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "").lower()
    if style in ("true", "1", "on", "yes", "y") and f"://{bucket}." not in endpoint:
        endpoint = endpoint.replace("://", f"://{bucket}.", 1)
    return {"aws_endpoint_url_s3": endpoint}  # the one key that no variable overrides


def _azure_config() -> dict[str, str]:
    """From the variables of Azure's own tools, where obstore's are not set."""
    text = os.getenv(_AZURE_CONNECTION, "")
    given = {
        key.strip().lower(): v.strip() for key, _, v in (e.partition("=") for e in text.split(";"))
    }
    account = os.getenv("AZURE_STORAGE_ACCOUNT") or given.get("accountname")
    key = os.getenv("AZURE_STORAGE_KEY") or given.get("accountkey")
    endpoint = given.get("blobendpoint")
    if not endpoint and (suffix := given.get("endpointsuffix")):
        endpoint = f"https://{account}.blob.{suffix}"
    config = {"account_name": account, "account_key": key, "endpoint": endpoint}
    config["sas_key"] = given.get("sharedaccesssignature")
    return {k: v for k, v in config.items() if v and f"AZURE_STORAGE_{k.upper()}" not in os.environ}


def explain(error: Exception) -> str:
    """One line without secrets, for an error of a store."""
    scrub = Scrubber()
    scrub.hide(*(value for name, value in os.environ.items() if _SECRET_VARIABLE.fullmatch(name)))
    scrub.hide(*re.findall(r"(?i)(?:key|signature)=([^;]+)", os.getenv(_AZURE_CONNECTION, "")))
    summary, _, details = str(error).partition("\n\nDebug source:")
    # Keys are long and come twice, which would leave no room for the cause.
    summary = _REQUEST.sub(r"\1: ", summary)
    summary = _MARKUP.sub(" ", summary)
    # Why a request could not be sent, such as a refused connection, is only in the details.
    causes = re.findall(r'(?:message|error): "([^"\n]+)"|InvalidCertificate\(\s*(\w+)', details)
    cause = "".join(causes[-1]) if causes else ""
    return scrub(summary if cause in summary else f"{summary}: {cause}")


def pod_directory(settings: Settings) -> str:
    cluster = settings.labels.get("cluster") or NO_CLUSTER
    return f"{_key_part(cluster)}/{_key_part(host_name(settings))}"


def session_and_name(stream: StreamName) -> tuple[str, str]:
    return ray.locate(stream.first_path) or (NO_SESSION, stream.file)


def segment_key(
    pod: str, session: str, name: str, stream: str, offset: int, compression: str
) -> str:
    """The stream's id is unique anywhere, so not even two pods of one name collide."""
    path = "/".join(map(_key_part, name[-_MAX_NAME_CHARACTERS:].split("/")))
    return f"{pod}/{session}/{path}.{stream}.{offset:016d}{SUFFIXES[compression]}"


def another_key(key: str, time_ns: int) -> str:
    """For a key that is taken, or may be, and must not be written again."""
    directory, _, name = key.rpartition("/")
    return f"{directory}/again-{time_ns}/{name}"


def notices_key(pod: str, created_ns: int) -> str:
    return f"{pod}/notices.{created_ns}.ndjson"


def _key_part(text: str) -> str:
    """Only characters that every store and every tool takes as they are."""
    return re.sub(r"[^A-Za-z0-9_.=-]|^\.*$", "_", text)
