"""Sinks come and go while the loops run."""

import asyncio

import pytest

from logsidecar.account import SettingsReport
from logsidecar.sidecar.loops import Loops
from logsidecar.sidecar.sinks import close_sinks, open_sink
from tests.inspection.support import status_of
from tests.support.receiver import HANG
from tests.support.sidecar import messages
from tests.support.stores import open_store, settings_for
from tests.support.writers import append, assert_same, lines, segments, text


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def run(logs, sink, receiver, scenario, **settings):
    """The scenario is given the catalog, and a way to add or remove a second sink."""

    async def main():
        with open_store(logs, sink=sink.as_uri(), rotate_bytes="32KiB", **settings) as store:
            opened = [await open_sink(store.settings.sinks[0], store.settings)]
            loops = Loops(store, opened[:], SettingsReport())

            async def web(is_wanted):
                if is_wanted:
                    [chosen] = settings_for(logs, sink_web=receiver.url).sinks
                    opened.append(await open_sink(chosen, store.settings))
                else:
                    opened.pop()
                loops.change_settings(store.settings, opened)
                await until(lambda: ("web" in store.catalog.sinks) == is_wanted)

            async with loops.running(all_is_new=False):
                await scenario(store.catalog, web)
            await close_sinks(opened)

    asyncio.run(main())
    return status_of(logs, "--verify")


def test_a_new_sink_gets_all_that_the_volume_holds(logs, sink, receiver):
    async def scenario(catalog, web):
        append(logs / "gone.log", text("gone", 0, 2000))
        await until(lambda: len(messages(sink)) == 2000 and segments(logs))
        [stream] = catalog.live()
        (logs / "gone.log").unlink()
        await until(lambda: not catalog.streams)
        append(logs / "app.log", text("a", 0, 10))
        await web(True)
        await until(lambda: lines("a", 0, 10)[-1] in receiver.messages)
        await until(lambda: not catalog.lag_bytes("web") and not catalog.lag_bytes("default"))
        kept = text("gone", 0, 2000)[: stream.archived].decode().splitlines()
        assert_same([each for each in receiver.messages if each.startswith("g")][: len(kept)], kept)

    status = run(logs, sink, receiver, scenario)
    assert [each["name"] for each in status["sinks"]] == ["default", "web"]


@pytest.mark.parametrize("in_flight", [False, True])
def test_a_sink_that_comes_back_goes_on_where_it_stopped(logs, sink, receiver, in_flight):
    async def scenario(catalog, web):
        await web(True)
        append(logs / "app.log", text("a", 0, 100))
        await until(lambda: catalog.sinks["web"].delivered_records == 100)
        if in_flight:
            receiver.respond, count = lambda request: HANG, len(receiver.requests)
            append(logs / "app.log", text("a", 100, 110))
            await until(lambda: len(receiver.requests) > count)
        await web(False)
        receiver.respond = lambda request: 200
        append(logs / "app.log", text("a", 110 if in_flight else 100, 3000))
        await until(lambda: len(messages(sink)) == 3000)
        assert len(receiver.records) == 100
        await web(True)
        await until(lambda: catalog.sinks["web"].delivered_records == 3000)

    run(logs, sink, receiver, scenario)
    assert_same(receiver.messages, lines("a", 0, 3000))
    assert_same(messages(sink), lines("a", 0, 3000))


def test_a_removed_sink_holds_nothing_back(logs, sink, receiver):
    async def scenario(catalog, web):
        receiver.stop()
        await web(True)
        append(logs / "app.log", text("a", 0, 3000))
        await until(lambda: len(messages(sink)) == 3000 and segments(logs))
        await web(False)
        await until(lambda: not segments(logs))

    status = run(logs, sink, receiver, scenario, max_age="1ms")
    assert [each["name"] for each in status["sinks"]] == ["default"]
    assert status["account"]["dropped_bytes"] == 0
