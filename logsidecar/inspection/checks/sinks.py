"""Whether each sink can be set up, and answers."""

import asyncio
import re

from logsidecar.delivery.sink import Outage, Rejected
from logsidecar.delivery.sinks import create_sink
from logsidecar.delivery.sinks.common.options import DEFAULT_TIMEOUT_S
from logsidecar.inspection.checks import Finding
from logsidecar.settings import Settings, SettingsError, SinkSettings


def check_sinks(settings: Settings) -> list[Finding]:
    async def all_at_once() -> list[Finding]:
        return list(await asyncio.gather(*(_check(sink, settings) for sink in settings.sinks)))

    return asyncio.run(all_at_once())


async def _check(chosen: SinkSettings, settings: Settings) -> Finding:
    name = f"{chosen.name} ({chosen.shown_url})"
    try:
        sink = create_sink(chosen, settings)
    except SettingsError as error:
        return Finding("failure", f"{name} cannot be set up", str(error))
    timeout_s = chosen.options.timeout or DEFAULT_TIMEOUT_S
    is_open = False
    try:
        # The sink's own time limit comes first, and says more.
        async with asyncio.timeout(timeout_s + 1):
            await sink.open()
            is_open = True
            await sink.check()
    except (Outage, Rejected, TimeoutError) as error:
        reason = str(error) or f"no answer in {timeout_s:g}s"
        if not is_open:
            return Finding("failure", f"{name} cannot be set up", reason)
        return Finding("failure", f"{name}: {reason}", _fix(chosen, reason))
    finally:
        await sink.close()
    return Finding("ok", f"{name} answers")


def _fix(sink: SinkSettings, reason: str) -> str:
    if sink.url.startswith("file:"):
        return f"make the path writable, or name another in {sink.variable()}"
    if re.search("certificate|issuer", reason, re.IGNORECASE):
        return f"name the server's CA in {sink.variable('CA_FILE')}, and the host it certifies"
    if re.search(r"\b40[13]\b|authenticat|credential|denied", reason, re.IGNORECASE):
        if sink.url.startswith(("s3:", "gs:", "az:")):
            return "give this process the cloud's usual credentials, with leave to write there"
        return f"give credentials that it accepts, as in {sink.variable('TOKEN_FILE')}"
    return f"make sure that {sink.variable()} is right, and that the server is up and in reach"
