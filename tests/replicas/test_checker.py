"""The chaos run's checker finds each kind of problem in evidence that was sound but for it."""

import pytest

from golemd import v1 as pb
from tests.replicas.chaos import checker
from tests.replicas.chaos.evidence import Evidence, Session, Turn
from tests.replicas.chaos.provider import tokens


def events_of(name):
    texts = [{"text": {"content": token}} for token in tokens(name)]
    end = {"status": pb.COMPLETION_STATUS_COMPLETED, "text": "".join(tokens(name))}
    fields = [{"accepted": {}}, {"started": {}}, *texts, {"completion": end}]
    return [pb.StreamEvent(turn_id=name, **each) for each in fields]


def problems(spoil):
    """Two turns of one session. `spoil` may change the events and the provider's calls."""
    names = ("turn-1", "turn-2")
    events = [event for name in names for event in events_of(name)]
    calls = {name: ["a"] for name in names}
    spoil(events, calls)
    sequence = 0
    for event in events:
        event.sequence = sequence = sequence + (len(event.text.content.encode()) or 1)
    turns = [Turn(name, [event for event in events if event.turn_id == name]) for name in names]
    evidence = Evidence([Session("s", turns, events, events)], calls=calls)
    return {kind for kind, _ in checker.check(evidence)}


def start_early(events, calls):
    first = next(index for index, event in enumerate(events) if event.turn_id == "turn-2")
    events.insert(first + 1, events.pop(first - 1))


def fail(events, calls):
    events[-1].completion.status = pb.COMPLETION_STATUS_FAILED


def test_sound_evidence_has_no_problem():
    assert problems(lambda events, calls: None) == set()


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        (checker.TEXT, lambda events, calls: events.pop(2)),
        (checker.TEXT, lambda events, calls: events.insert(2, events_of("turn-1")[2])),
        (checker.MISSING, lambda events, calls: events.pop()),
        (checker.SECOND, lambda events, calls: events.append(events_of("turn-2")[-1])),
        (checker.OVERLAP, start_early),
        (checker.TWICE, lambda events, calls: calls["turn-1"].append("b")),
        (checker.ENDING, fail),
    ],
)
def test_each_problem_is_found(kind, spoil):
    assert kind in problems(spoil)
