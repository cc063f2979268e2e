"""AWS's Signature Version 4, with the credentials that its own tools would find."""

import asyncio
import hashlib
import re

from awscrt import auth, http
from awscrt.exceptions import AwsCrtError
from yarl import URL

from logsidecar.concurrency import Threads
from logsidecar.delivery.sink import Outage
from logsidecar.delivery.sinks.common.credentials import Scrubber
from logsidecar.delivery.sinks.common.options import DEFAULT_TIMEOUT_S, first_variable
from logsidecar.settings import SettingsError, SinkSettings

_IN_A_HOST = re.compile(r"\.([a-z]{2,4}(?:-[a-z]+)+-\d+)\.")


def region_of(sink: SinkSettings, host: str, default: str = "") -> str:
    in_host = _IN_A_HOST.findall(host)[-1:]
    _, named = first_variable("AWS_REGION", "AWS_DEFAULT_REGION")
    if region := next(filter(None, (sink.options.region, *in_host, named, default)), None):
        return region
    raise SettingsError(f"{sink.variable()} needs a region; set {sink.variable('REGION')}")


class Signer:
    """Signs each attempt anew. The library renews credentials, on threads of its own."""

    def __init__(self, sink: SinkSettings, service: str, region: str, scrub: Scrubber) -> None:
        self._service, self._region, self._scrub = service, region, scrub
        self._timeout_s = sink.options.timeout or DEFAULT_TIMEOUT_S
        self._thread = Threads(1, "sink")
        self._provider: auth.AwsCredentialsProvider | None = None

    async def __call__(self, method: str, url: URL, body: bytes) -> dict[str, str]:
        config = auth.AwsSigningConfig(
            credentials_provider=await self._credentials(),
            region=self._region,
            service=self._service,
            signed_body_value=hashlib.sha256(body).hexdigest(),
            signed_body_header_type=auth.AwsSignedBodyHeaderType.X_AMZ_CONTENT_SHA_256,
        )
        headers = http.HttpHeaders([("Host", url.host_port_subcomponent or "")])
        request = http.HttpRequest(method, url.raw_path_qs, headers)
        await asyncio.shield(asyncio.wrap_future(auth.aws_sign_request(request, config)))
        return dict(request.headers)

    async def _credentials(self) -> auth.AwsCredentialsProvider:
        try:
            async with asyncio.timeout(self._timeout_s):
                self._provider, found = await self._thread.run(self._find, self._provider)
        except (AwsCrtError, RuntimeError, TimeoutError) as error:
            self._provider = None  # the next one reads the variables' files anew
            said = getattr(error, "message", None) or str(error) or "no answer in time"
            raise Outage(f"found no AWS credentials: {said}") from None
        secrets = found.access_key_id, found.secret_access_key, found.session_token
        self._scrub.hide(*filter(None, secrets))
        return auth.AwsCredentialsProvider.new_static(*secrets)

    @staticmethod
    def _find(
        provider: auth.AwsCredentialsProvider | None,
    ) -> tuple[auth.AwsCredentialsProvider, auth.AwsCredentials]:
        """It reads files, such as a pod's token, on the thread that asks."""
        provider = provider or auth.AwsCredentialsProvider.new_default_chain()
        return provider, provider.get_credentials().result()
