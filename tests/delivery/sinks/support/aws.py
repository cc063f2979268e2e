"""Gates before moto and OpenSearch, for what those leave unchecked: signatures and AWS's limits."""

import hashlib
import json
import re
import uuid
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.delivery.sinks.support.servers import CLOUD_CREDENTIALS, call, named_by
from tests.support.sidecar import wait_for

REGION = "eu-west-1"
KEYS = CLOUD_CREDENTIALS["AWS_ACCESS_KEY_ID"], CLOUD_CREDENTIALS["AWS_SECRET_ACCESS_KEY"]


def is_signed(request, service, keys=KEYS):
    """As botocore would have signed it."""
    scope = rf"Credential={keys[0]}/\d+/{REGION}/{service}/aws4_request"
    said = request.headers["Authorization"] or ""
    if not (match := re.search(rf"{scope}, SignedHeaders=(\S+), Signature=(\w+)", said)):
        return False
    headers = {name: request.headers[name] for name in match[1].split(";")}
    url = urlsplit(request.path)
    copy = AWSRequest(request.method, f"http://{headers['host']}{url.path}", headers)
    copy.params, copy.context["timestamp"] = parse_qsl(url.query), headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*keys), service, REGION)
    signature = signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)
    return (
        signature == match[2]
        and headers["x-amz-content-sha256"] == hashlib.sha256(request.raw_body).hexdigest()
        and headers.get("x-amz-security-token") == (keys[2:] or [None])[0]
        and "content-length" not in headers
    )


def pass_on(request, server):
    names = "Authorization", "Content-Type", "X-Amz-Target"
    headers = {name: request.headers[name] for name in names if name in request.headers}
    status, body = call(request.method, server + request.path, request.body or None, headers)
    return status, {}, body


def error(kind, message=""):
    return 400, {}, json.dumps({"__type": kind, "message": message})


class LogGroup:
    """A name in moto that nothing has used yet, and a `respond` for the Receiver before it."""

    def __init__(self):
        self.name, self.keys = f"/ray/{uuid.uuid4().hex}", KEYS
        self._server = named_by("TEST_MOTO_URL", "moto's server")
        wait_for(lambda: self._call("DescribeLogGroups")[0] == 200, "moto", timeout=240)

    def __call__(self, request):
        if not is_signed(request, "logs", self.keys):
            return error("InvalidSignatureException")
        if request.headers["X-Amz-Target"].endswith(".PutLogEvents"):
            events = json.loads(request.body)["logEvents"]
            sizes = [len(each["message"].encode()) for each in events]
            if sum(sizes) + 26 * len(events) > 2**20:
                return error("InvalidParameterException", "Upload too large")
            if not 0 < len(events) <= 10_000 or not all(sizes):
                return error("InvalidParameterException", "Member must have another length")
            if events[-1]["timestamp"] - events[0]["timestamp"] > 86_400_000:
                return error("InvalidParameterException", "cannot span more than 24 hours")
        return pass_on(request, self._server)

    def events(self):
        found, asked = [], {"logGroupName": self.name}
        while (page := json.loads(self._call("FilterLogEvents", **asked)[1])).get("events"):
            found += page["events"]
            if not page.get("nextToken"):
                break
            asked["nextToken"] = page["nextToken"]
        return found

    def _call(self, action, **asked):
        headers = {
            "Authorization": f"AWS4-HMAC-SHA256 Credential=t/20260101/{REGION}/logs/aws4_request",
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": f"Logs_20140328.{action}",
        }
        return call("POST", self._server, asked, headers)
