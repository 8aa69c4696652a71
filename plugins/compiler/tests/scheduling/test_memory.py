import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from oploom_compiler._scheduling._memory import ALIGNMENT, plan_arena
from oploom_compiler.steps import Buffer, Launch

lives = st.lists(st.tuples(st.integers(0, 700), st.sets(st.integers(0, 15), min_size=1, max_size=3)), max_size=30)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(lives)
def test_live_buffers_never_overlap(lives):
    turns = {Buffer(nbytes): used for nbytes, used in lives}
    size = plan_arena([Launch(None, [b for b in turns if turn in turns[b]] * 2) for turn in range(16)], [])
    assert all(b.offset % ALIGNMENT == 0 and 0 <= b.offset <= size - b.nbytes for b in turns)
    for a, b in itertools.combinations(turns, 2):
        if min(turns[a]) <= max(turns[b]) and min(turns[b]) <= max(turns[a]):
            assert a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset


def test_a_chain_needs_two_buffers():
    chain = [Buffer(1024) for _ in range(10)]
    assert plan_arena([Launch(None, list(pair)) for pair in itertools.pairwise(chain)], []) == 2048


def test_neighbouring_holes_are_joined():
    a, b, c, last, large = *(Buffer(64) for _ in range(4)), Buffer(192)
    steps = [[a, b, c, last], [b], [large, last]]
    assert plan_arena([Launch(None, buffers) for buffers in steps], []) == 256


def test_arguments_and_constants_stay_outside():
    argument, constant = Buffer(64), Buffer(64, array=b"")
    assert plan_arena([Launch(None, [argument, constant])], [argument]) == 0
    assert argument.offset is constant.offset is None
