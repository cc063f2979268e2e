"""The logs that the object storage sink uploaded, of any number of pods."""

import contextlib
import io
import logging
import os
import re
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, TypeVar

from obstore.exceptions import GenericError
from obstore.store import LocalStore, ObjectStore

from logsidecar.delivery.sinks.objects.bucket import PACKED, STORE_ERRORS, explain, open_store
from logsidecar.inspection import CannotInspect
from logsidecar.messages import Warnings
from logsidecar.names import StreamName
from logsidecar.seeking import DISORDER_NS
from logsidecar.settings import SinkOptions, mask_url
from logsidecar.streams import Chunk, Missing, Piece, Reader
from logsidecar.streams.format import Header, PieceHeader
from logsidecar.streams.segments import DamagedSegment, Segments, piece_starts, read_header
from logsidecar.units import KIB, MIB, NS_PER_S

logger = logging.getLogger(__name__)

_KEY = re.compile(r"(?P<name>.*)\.(?P<stream>[0-9a-f]{20})\.\d{16}\.(?:zst|gz)")
_POD = re.compile(r"(?:^|/)([^/]+/[^/]+)/(?:session_[\d_-]+|no-session)/")
# Of a listing, obstore tells this only in words.
_LASTING = re.compile(r"status code: 40[134]\b")
_HEADER_BYTES = 16 * KIB  # nearly always enough
_PARALLEL_REQUESTS = 16
_CACHED_BYTES = 64 * MIB
_CLOCK_SKEW_NS = 900 * NS_PER_S  # S3 refuses a client whose clock is further out
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 1

_T = TypeVar("_T")


class BucketReader(Reader):
    def __init__(self, piece: PieceHeader, header: Header, pod: str, segments: Segments) -> None:
        labels = header.about.get("labels") or {}
        # Without a label for it, the pod's directory has the host's name.
        named = "" if "pod" in labels else pod.rpartition("/")[2]
        host = labels.get("host") or header.about.get("host", named)
        super().__init__(StreamName(piece.stream, piece.file, header.root, host), segments)
        self.pod, self.labels, self.finished = pod, labels, True
        self.reading: Mapping[str, str] = header.about.get("reading") or {}
        self.uploads: dict[Piece, int] = {}  # with each one's size, which redaction changes
        self._pieces: list[Piece] = []

    def lay_out(self) -> None:
        """Ranges overlap if a sidecar lost its state; redaction makes them longer or shorter."""
        self._pieces, covered, shift = [], 0, 0
        for (stream, start, end, key, at), size in sorted(self.uploads.items()):
            if end <= covered:
                continue
            overlap = max(0, covered - start)
            if size != end - start:  # there is no telling where the overlap ends, so it repeats
                shift, overlap = shift + overlap, 0
            first = start + shift
            self._pieces.append(Piece(stream, first + overlap, first + size, key, at + overlap))
            covered, shift, self.end = end, shift + size - (end - start), first + size

    def pieces(self) -> Sequence[Piece]:
        return self._pieces

    def read_some(self, offset: int, size: int) -> Chunk | Missing:
        return self._read_archived(offset, size, "they are not in the bucket")

    def _unreadable(self, piece: Piece, error: Exception) -> Missing | None:
        brief = OSError(explain(error)) if isinstance(error, OSError) else error
        return super()._unreadable(piece, brief)


class Bucket:
    def __init__(self, url: str, options: SinkOptions, since_ns: int | None) -> None:
        self.where = mask_url(url)
        self.unreadable: set[str] = set()
        self.patience_s = 0.0  # for how long a read that fails is tried again
        self._warnings = Warnings(__name__)
        self._url = url.rstrip("/")
        self._since_ns = since_ns
        self._segments = Segments(self._download, redacted=True)
        self._downloads: OrderedDict[str, bytes] = OrderedDict()
        self._readers: dict[str, BucketReader] = {}
        self._sizes: dict[str, int] = {}
        self._unread: dict[str, list[str]] | None = None  # keys by stream
        with self._explained():
            copy = os.path.abspath(url[7:]) if url.startswith("file://") else None
            self._store: ObjectStore = LocalStore(copy) if copy else open_store(url, options)

    def expired_until_ns(self) -> int:
        """What a bucket's own rules have deleted leaves no trace."""
        return 0

    def close(self) -> None:
        self._downloads.clear()

    def readers(self, wanted: Callable[[Reader], bool] = lambda reader: True) -> list[BucketReader]:
        """Reads one header of each stream, for its name, and the rest of those that are wanted."""
        with self._explained():
            if self._unread is None:
                self._unread = self._patiently(self._list)
                packed = self._unread.pop(PACKED, [])
                self._read_headers([*packed, *(keys.pop() for keys in self._unread.values())])
            known = self._readers
            streams = [each for each in self._unread if each not in known or wanted(known[each])]
            self._read_headers(key for stream in streams for key in self._unread.pop(stream))
        chosen = sorted(filter(wanted, self._readers.values()), key=lambda reader: reader.order)
        for reader in chosen:
            reader.lay_out()
        return chosen

    def _list(self) -> dict[str, list[str]]:
        keys, uploaded_ns = defaultdict(list), {}
        for page in self._store.list():
            for found in page:
                if match := _KEY.fullmatch(key := found["path"]):
                    is_packed = match["name"].rpartition("/")[2] == PACKED
                    keys[PACKED if is_packed else match["stream"]].append(key)
                    self._sizes[key] = found["size"]
                    uploaded_ns[key] = found["last_modified"].timestamp() * NS_PER_S
        oldest_ns = (self._since_ns or 0) - DISORDER_NS - _CLOCK_SKEW_NS
        recent = {name: [k for k in keys[name] if uploaded_ns[k] >= oldest_ns] for name in keys}
        # With nothing recent, the newest tell the user how far back to go.
        newest = {name: [max(each, key=uploaded_ns.__getitem__)] for name, each in keys.items()}
        return {name: each for name, each in recent.items() if each} or newest

    def _read_headers(self, keys: Iterable[str]) -> None:
        pool = ThreadPoolExecutor(_PARALLEL_REQUESTS)
        try:
            for key, first_try in [(key, pool.submit(self._read_header, key)) for key in keys]:
                # The waiting is done on this thread, where a signal can end it.
                is_again = self.patience_s and first_try.exception()
                read = partial(self._read_header, key) if is_again else first_try.result
                if header := self._patiently(read):
                    self._enter(key, header)
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_header(self, key: str) -> Header | None:
        try:
            with contextlib.suppress(DamagedSegment):
                length = min(_HEADER_BYTES, self._sizes[key])
                start = self._store.get_range(key, start=0, length=length) if length else b""
                header = read_header(io.BytesIO(bytes(start)))
                if header.length < _HEADER_BYTES:
                    return header
            return read_header(io.BytesIO(bytes(self._store.get(key).bytes())))
        except (FileNotFoundError, DamagedSegment) as error:
            self.unreadable.add(key)
            logger.warning("cannot read %s/%s: %s", self.where, key, explain(error))
            return None

    def _enter(self, key: str, header: Header) -> None:
        pod = _POD.search(f"{self._url.partition('://')[2]}/{key}")
        for piece, at in zip(header.pieces, piece_starts(header), strict=True):
            if piece.stream not in self._readers:
                reader = BucketReader(piece, header, pod[1] if pod else "", self._segments)
                self._readers[piece.stream] = reader
            reader = self._readers[piece.stream]
            reader.uploads[Piece(piece.stream, piece.start, piece.end, key, at)] = piece.size
            reader.head = reader.head or bytes.fromhex(piece.head)
            reader.written_ns = max([reader.written_ns, *(time_ns for _, time_ns in piece.marks)])

    def _download(self, key: str) -> IO[bytes]:
        if key not in self._downloads:
            with self._explained():
                content = bytes(self._patiently(lambda: self._store.get(key).bytes()))
            room = _CACHED_BYTES - len(content) - sum(map(len, self._downloads.values()))
            while room < 0 and self._downloads:
                room += len(self._downloads.popitem(last=False)[1])
            self._downloads[key] = content
        self._downloads.move_to_end(key)
        return io.BytesIO(self._downloads[key])

    def _patiently(self, read: Callable[[], _T]) -> _T:
        """What is missing or denied is not waited for."""
        deadline, pause_s = None, _FIRST_PAUSE_S
        while True:
            try:
                return read()
            except GenericError as error:
                deadline = deadline or time.monotonic() + self.patience_s
                if time.monotonic() >= deadline or _LASTING.search(str(error)):
                    raise
                message = f"cannot read {self.where}: {explain(error)}; it is tried again"
                self._warnings.warn("read", message)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except STORE_ERRORS as error:
            if isinstance(error, FileNotFoundError) and self._readers:
                raise  # one object has been deleted since the listing
            raise CannotInspect(f"cannot read {self.where}: {explain(error)}") from None
