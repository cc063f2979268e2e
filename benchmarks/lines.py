"""Seeded log text in several formats. Each record has a serial number, to check its arrival by."""

import json
import random
import re
import time
from collections.abc import Callable

SERIAL = re.compile(rb"seq_(\d{8})")

_WORDS = """
    actor assigned batch bundle cache checkpoint client cluster committed connection dataset
    deadline disk driver epoch evicted executor fetched finished gradient group heartbeat lease
    loaded local manager memory metrics model node object owner partition pending pinned placement
    plasma pool pulled queue received registered released remote replica request resources restored
    returned scheduled serialized shard shuffle slow snapshot spilled started step store stream
    submitted task tensor the to from for with after of in on updated waiting weights worker
""".split()  # noqa: SIM905 - a list would take a line a word
_MODULES = ("node_manager", "worker_pool", "core_worker", "store", "trainer", "router", "utils")
_LEVELS = ("INFO",) * 17 + ("DEBUG", "DEBUG", "WARNING")
_NOT_ASCII = ("✅", "→", "µs", "模型已保存")


def has_level(record: str) -> bool:
    """Prints begin with a word in lower case, or with a dict."""
    return not (record[0].islower() or record.startswith("{'"))


class Text:
    """One writer's lines. Its clock starts an hour ago and moves a few milliseconds a line."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._now_ms = (int(time.time()) - 3600) * 1000
        self._second = (0, "")
        self.pid = self._random.randrange(200, 30_000)
        self._task_id = self.hex(48)

    def hex(self, digits: int) -> str:
        return f"{self._random.getrandbits(4 * digits):0{digits}x}"

    def message(self, serial: int, words: int = 5) -> str:
        bits = self._random.getrandbits(64)
        phrase = " ".join(self._random.choices(_WORDS, k=words - 1 + bits % 3))
        return f"{phrase} id={bits >> 24:010x} took {bits % 9973 / 10}ms seq_{serial:08d}"

    def cpp(self, serial: int, level: str = "") -> str:
        stamp, level, module, number = self._head(level)
        where = f"{self.pid} {self.pid}] {module}.cc:{number}:"
        return f"[{stamp} {level[0]} {where} {self.message(serial, 4)}\n"

    def python(self, serial: int, level: str = "") -> str:
        stamp, level, module, number = self._head(level)
        return f"{stamp}\t{level} {module}.py:{number} -- {self.message(serial)}\n"

    def serve(self, serial: int, level: str = "") -> str:
        stamp, level, _, _ = self._head(level)
        where = f"shop_Ranker kzh3gvme {self.hex(32)}"
        return f"{level} {stamp} {where} -- {self.message(serial, 2)}\n"

    def printed(self, serial: int, level: str = "") -> str:
        return self.python(serial, level) if level else f"{self.message(serial, 8)}\n"

    def json(self, serial: int, level: str = "") -> str:
        stamp, level, module, number = self._head(level)
        record = {
            "asctime": stamp,
            "levelname": level,
            "message": self.message(serial),
            "filename": f"{module}.py",
            "lineno": number,
            "process": self.pid,
            "task_id": self._task_id,
        }
        return json.dumps(record) + "\n"

    def vllm(self, serial: int, level: str = "") -> str:
        stamp, level, module, number = self._head(level)
        rate = self._random.randrange(90_000) / 10
        text = f"Avg generation throughput: {rate} tokens/s, max_tokens={number}"
        return f"{level} {stamp[5:19]} [{module}.py:{number}] {text}, {self.message(serial, 2)}\n"

    def vllm_worker(self, serial: int, level: str = "") -> str:
        return f"\x1b[1;36m(EngineCore_0 pid={self.pid})\x1b[0;0m {self.vllm(serial, level)}"

    def loguru(self, serial: int, level: str = "") -> str:
        stamp, level, module, number = self._head(level)
        sign = "" if number % 4 else f"{self._random.choice(_NOT_ASCII)} "
        head = f"{stamp.replace(',', '.')} | {level:8} | {module}:run:{number}"
        return f"{head} - {sign}{self.message(serial)}\n"

    def printed_dict(self, serial: int, level: str = "") -> str:
        loss, norm, rate, epoch = (round(self._random.random(), 4) for _ in range(4))
        figures = {"loss": loss, "grad_norm": norm, "learning_rate": rate / 1e4, "epoch": epoch}
        return f"{figures | {'step': f'seq_{serial:08d}'}}\n"

    def ml(self, serial: int, level: str = "") -> str:
        """Each line is in any of the formats that a training or serving worker mixes."""
        return (Text.python if level else self._random.choice(_ML))(self, serial, level)

    def traceback(self) -> str:
        frames = (
            f'  File "/home/ray/app/{module}.py", line {self._random.randrange(900)}, in {call}\n'
            f"    return self.{call}(batch)\n"
            for module in self._random.sample(_MODULES, 3)
            for call in [self._random.choice(_WORDS)]
        )
        return f"Traceback (most recent call last):\n{''.join(frames)}KeyError: '{self.hex(8)}'\n"

    def _head(self, level: str) -> tuple[str, str, str, int]:
        bits = self._random.getrandbits(48)
        self._now_ms += bits % 11
        second, millisecond = divmod(self._now_ms, 1000)
        if second != self._second[0]:
            self._second = second, time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(second))
        level = level or _LEVELS[(bits >> 8) % len(_LEVELS)]
        module = _MODULES[(bits >> 16) % len(_MODULES)]
        return f"{self._second[1]},{millisecond:03d}", level, module, (bits >> 24) % 2000


Format = Callable[[Text, int, str], str]
_ML: tuple[Format, ...] = (
    *(Text.python, Text.printed, Text.vllm),
    *(Text.vllm_worker, Text.loguru, Text.printed_dict),
)
