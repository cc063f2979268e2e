import asyncio

from logsidecar.delivery.progress import Progress
from logsidecar.delivery.sink import Batch, Limits, Receipt, Request, Sink
from logsidecar.records import Records
from logsidecar.sending.courier import Courier, Tally


class RefusesOneAndHangs(Sink):
    limits = Limits(batch_bytes=1000, request_records=1, parallel_requests=2)

    def __init__(self):
        self.hangs = asyncio.Event()

    def encode(self, batch):
        return Request(batch, None, 1)

    async def send(self, request):
        if request.batch.records[0].messages == ["bad"]:
            return Receipt({0: "no"})
        self.hangs.set()
        await asyncio.Event().wait()

    async def check(self, *, strictly=False):
        pass


def test_a_refusal_beside_a_hung_request_does_not_count_as_accepted():
    run = Records({"file": "a.log"}, [0, 4], ["bad", "slow"], ["", ""], [None, None])
    progress, tally = Progress(Batch([run], 0)), Tally()

    async def interrupt():
        sink = RefusesOneAndHangs()
        task = asyncio.create_task(Courier(sink, "default", 10).deliver(progress))
        await sink.hangs.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(interrupt())
    tally.add(progress)
    assert tally.accepted == 0
