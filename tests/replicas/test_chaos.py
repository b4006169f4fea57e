"""Short forms of `python -m tests.replicas.chaos`."""

import pytest

from golemd import v1 as pb
from tests.replicas.chaos import checker
from tests.replicas.chaos.cluster import KINDS
from tests.replicas.chaos.run import run

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


def statuses(evidence):
    turns = [turn for session in evidence.sessions for turn in session.turns]
    return {turn.events[-1].completion.status for turn in turns}


async def test_no_kind_of_fault_breaks_a_promise(tmp_path):
    evidence = await run(tmp_path, turns=100, faults=len(KINDS), seed=22, gap=1)
    assert list(checker.check(evidence)) == []
    assert {fault.kind for fault in evidence.faults} == set(KINDS)
    assert pb.COMPLETION_STATUS_COMPLETED in statuses(evidence)


async def test_a_rolling_restart_under_load_fails_no_turn(tmp_path):
    evidence = await run(tmp_path, turns=40, faults=3, seed=1, gap=0.5, kinds=["terminate"])
    assert list(checker.check(evidence)) == []
    assert {fault.replica for fault in evidence.faults} == set("abc")
    assert pb.COMPLETION_STATUS_FAILED not in statuses(evidence)


async def test_the_checker_fails_once_fencing_is_removed(tmp_path):
    evidence = await run(
        tmp_path, turns=30, faults=1, seed=1, gap=1, kinds=["freeze"], fenced=False
    )
    assert {kind for kind, _ in checker.check(evidence)} & {checker.LATE, checker.SECOND}
