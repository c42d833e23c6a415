import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.training.prefetcher import Prefetcher
from trainshed.training.step_planner import StepPlanner


@given(st.integers(1, 60), st.integers(1, 7), st.integers(1, 20), st.lists(st.integers(1, 30), min_size=1))
def test_what_is_due_does_not_depend_on_how_steps_are_grouped(last, round_every, every, lengths):
    planner, step, validated = StepPlanner(last, round_every, every, None), 0, set()
    for length in itertools.cycle(lengths):
        first, step = step, planner.block_end(step, length)
        assert not any(planner.ends_round(passed) for passed in range(first + 1, step))
        if planner.ends_round(step) and planner.validation_due(step):
            validated.add(step)
        if step == last:
            break
    wanted = (-(-multiple // round_every) * round_every for multiple in range(every, last, every))
    assert validated == {min(step, last) for step in wanted} | {last}


def blocks(planner, start, lengths, accumulate=1):
    numbered = SimpleNamespace(training=lambda batches: {"number": np.array(batches)})
    prefetcher, step = Prefetcher(numbered, planner, accumulate, start), start
    for longest in itertools.cycle(lengths):
        steps, columns = prefetcher.take(step, longest)
        assert steps.start == step < steps.stop <= step + longest
        assert columns["number"].numpy().tolist() == list(range(step * accumulate, steps.stop * accumulate))
        yield steps
        if (step := steps.stop) == planner.last_step:
            return


@given(st.integers(0, 9), st.none() | st.integers(1, 7), st.lists(st.integers(1, 30), min_size=1), st.integers(1, 3))
def test_every_step_is_prefetched_once_at_any_block_length(start, round_every, lengths, accumulate):
    taken = blocks(StepPlanner(43, round_every, 11, None), start, lengths, accumulate)
    assert [step for steps in taken for step in steps] == list(range(start, 43))


@pytest.mark.parametrize("step_seconds", [0.007, 0.03, 0.1, 0.45])
def test_workers_do_not_meet_within_a_short_round(step_seconds):
    planner = StepPlanner(205, 10, None, None)
    ends = [steps.stop for steps in blocks(planner, 0, [int(planner.block_steps(step_seconds, 1000))])]
    assert ends == [1, *range(10, 201, 10), 205]


@pytest.mark.parametrize(
    ("round_every", "step_seconds", "step_bytes", "steps"),
    [(None, 0.1, 1000, 5), (500, 0.1, 1000, 50), (10, 0.1, 2**23, 4)],
)
def test_a_block_is_bounded_in_time_and_memory(round_every, step_seconds, step_bytes, steps):
    assert StepPlanner(1000, round_every, None, None).block_steps(step_seconds, step_bytes) == steps
