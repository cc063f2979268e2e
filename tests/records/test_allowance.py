"""An allowance is for decoding, and not for what a process has to do only once."""

from logsidecar.records.patterns import Allowance, built_in, reading


def test_compiling_a_built_in_pattern_spends_none_of_it():
    words = [f"(?:{number}[a-f]+)" for number in range(4000)]
    slow, also_slow = "|".join(words), "|".join(reversed(words))
    with reading("a.log", allowance := Allowance(0.01)):
        assert built_in(slow).fullmatch("77ab")
    assert not allowance.is_spent
    built_in(also_slow)
    assert allowance.is_spent
