"""A stream changes only by its transitions, and each leaves the account whole."""

import ast
import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logsidecar.account import SinkTotals
from logsidecar.streams import Cursor, Fingerprint, Piece, Stream
from logsidecar.streams.stream import Ledger
from tests.support.sidecar import REPOSITORY


def new_stream(size=0):
    ledger = Ledger()
    ledger.sinks["a"] = SinkTotals()
    stream = Stream("s", "a.log", "a.log", ledger=ledger)
    if size:
        stream.grow(size, Fingerprint(), None)
    return stream


def test_no_other_file_assigns_to_a_stream():
    fields = {field.name for field in dataclasses.fields(Stream)}
    holders = ("stream", "saved", "successor", "known", "older", "each")
    found = [
        f"{path.name}:{node.lineno}"
        for path in (REPOSITORY / "logsidecar").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if node.attr in fields and ast.unparse(node.value).endswith(holders)
    ]
    assert found == []


@pytest.mark.parametrize(
    ("before", "move"),
    [
        (lambda s: s.close(""), lambda s: s.close("")),
        (lambda s: s.close(""), lambda s: s.move("b.log")),
        (lambda s: s.close(""), Stream.detach),
        (lambda s: s.close(""), lambda s: s.grow(200, Fingerprint(), None)),
        (Stream.freeze, lambda s: s.grow(200, Fingerprint(), None)),
        (Stream.freeze, Stream.freeze),
        (Stream.thaw, lambda s: s.grow(50, Fingerprint(), None)),
        (Stream.thaw, lambda s: s.begin_cut("collapse")),
        (Stream.freeze, Stream.shifted),
        (Stream.freeze, Stream.truncated),
        (Stream.thaw, lambda s: s.replace_piece(Piece("s", 0, 10, "segment", 0))),
    ],
)
def test_an_illegal_move_raises(before, move):
    stream = new_stream(100)
    before(stream)
    with pytest.raises(ValueError, match=r"the stream of a\.log"):
        move(stream)


def test_offsets_out_of_order_are_refused():
    with pytest.raises(ValueError, match="out of order"):
        Stream("s", "a.log", "a.log", end=5, archived=6)


MOVES = ("grow", "archive", "deliver", "punch", "drop", "damage", "truncate", "rewind")


@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(1, 100)), max_size=30))
def test_the_account_adds_up_after_every_transition(moves):
    stream = new_stream()
    totals = stream.ledger.totals

    def assert_it_adds_up():
        live = 0 if stream.closed else stream.end - stream.archived
        archived = sum(piece.end - piece.start for piece in stream.pieces)
        gone = totals.expired_bytes + totals.dropped_bytes + totals.lost_bytes
        assert totals.written_bytes == stream.end == live + archived + gone

    for move, size in moves:
        up_to = min(stream.end, stream.archived + size)
        if move == "grow":
            stream.grow(stream.end + size, Fingerprint(), None)
        elif move == "archive" and up_to > stream.archived:
            stream.add_piece(Piece("s", stream.archived, up_to, "segment", 0))
        elif move == "deliver":
            stream.move_cursor("a", Cursor(min(stream.end, stream.delivered + size)))
        elif move == "punch":
            stream.punched()
        elif move in ("drop", "damage") and stream.pieces:
            piece = stream.pieces[size % len(stream.pieces)]
            start = piece.start + size % (piece.end - piece.start)
            stream.remove_range(piece, start, start + 1, move, dropped=move == "drop")
        elif move == "truncate":
            stream.lose_up_to(stream.end + size, move)
        elif move == "rewind":
            stream.rewind(up_to, up_to)
        assert_it_adds_up()
    stream.close("deleted")
    assert_it_adds_up()
