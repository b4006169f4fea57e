"""Holds a run's evidence to golemd's promises. Each problem is a (kind, detail)."""

from collections import defaultdict

from golemd import v1 as pb
from tests.harness.events import kind, text
from tests.replicas.chaos.provider import tokens

TEXT = "lost or repeated text"
MISSING = "missing completion"
SECOND = "second completion"
LATE = "event after the completion"
OVERLAP = "overlap in a session"
TWICE = "turn run twice"
ENDING = "ending without a cause"
TAKEOVER_SECONDS = 15


def check(evidence):
    yield from evidence.problems
    for session in evidence.sessions:
        for reader, events in ("watcher", session.watched), ("replay", session.replayed):
            for problem, detail in _check_session(session, events):
                yield problem, f"{reader} of {session.key}: {detail}"
        for turn in session.turns:
            for problem, detail in _check_turn(evidence, session, turn):
                yield problem, f"{turn.name} of {session.key}: {detail}"


def takeovers(evidence):
    """The seconds from a replica's death to the end of each turn that it was running.

    A replica reaps only once it has been connected for a whole lease, so this leaves out the
    deaths after which the faults spared no replica for that long.
    """
    for session in evidence.sessions:
        for turn in filter(_lost_its_owner, session.turns):
            if deaths := _deaths(evidence, turn):
                began, ended = deaths[0].began, _time(turn.events[-1])
                hit = {
                    fault.replica
                    for fault in evidence.faults
                    if fault.began < min(ended, began + TAKEOVER_SECONDS) and fault.ended > began
                }
                if None not in hit and len(hit) < 3 and evidence.calls.get(turn.name):
                    yield ended - began


def _check_session(session, events):
    """One reader's view of a whole session."""
    cursor, running, line = 0, None, []
    turns = defaultdict(list)
    for event in events:
        # Only a reset lets a reader skip, to how its open turns ended and then to the reset.
        skips = event.HasField("reset") or event.completion.erased
        start = event.sequence - (len(event.text.content.encode()) or 1)
        if start < cursor or (start > cursor and not skips):
            yield TEXT, f"{kind(event)} begins at {start}, after an event that ended at {cursor}"
        cursor = event.sequence
        if event.turn_id:
            turns[event.turn_id].append(event)
        match kind(event):
            case "accepted":
                line.append(event.turn_id)
            case "started":
                if running or line[:1] != [event.turn_id]:
                    yield OVERLAP, f"a turn started at {cursor} before an earlier one had ended"
                running = event.turn_id
            case "text" if event.turn_id != running:
                yield OVERLAP, f"the text at {cursor} is not the running turn's"
            case "completion":
                line = [turn_id for turn_id in line if turn_id != event.turn_id]
                running = None if running == event.turn_id else running

    clients = {turn.events[0].turn_id: turn for turn in session.turns if turn.events}
    for turn_id, seen in turns.items():
        if turn_id not in clients:
            yield TWICE, f"no client was given turn {turn_id}, so a request made two"
            continue
        turn = clients[turn_id]
        for problem, detail in _check_events(turn.name, seen):
            yield problem, f"{turn.name}: {detail}"
        theirs, ours = turn.events[-1], seen[-1]
        if kind(theirs) == kind(ours) == "completion" and theirs.sequence != ours.sequence:
            yield SECOND, f"{turn.name} ended at {theirs.sequence} and at {ours.sequence}"
    if not session.reset and (absent := clients.keys() - turns.keys()):
        yield MISSING, f"{len(absent)} accepted turns are not there"


def _check_events(name, events):
    """One reader's view of one turn."""
    kinds = [kind(event) for event in events]
    if kinds.count("started") > 1:
        yield TWICE, "it started twice"
    whole, body = "".join(tokens(name)), text(events)
    if not whole.startswith(body):
        yield TEXT, f"{body!r} is not how {whole!r} begins"
    if "completion" not in kinds:
        yield MISSING, f"its events are {kinds}"
        return
    if kinds.count("completion") > 1:
        yield SECOND, f"its events are {kinds}"
    elif kinds[-1] != "completion":
        yield LATE, f"its events are {kinds}"
    end = events[kinds.index("completion")].completion
    if not end.erased and body != end.text:
        yield TEXT, f"the events say {body!r}, and the completion {end.text!r}"
    if not end.erased and end.status == pb.COMPLETION_STATUS_COMPLETED and body != whole:
        yield TEXT, f"it completed with {body!r} of {whole!r}"


def _check_turn(evidence, session, turn):
    """What its own client and the provider saw of a turn."""
    yield from _check_events(turn.name, turn.events)
    if len(calls := evidence.calls.get(turn.name, [])) > 1:
        yield TWICE, f"the provider was asked by {calls}"
    if not turn.events or kind(turn.events[-1]) != "completion":
        return
    end = turn.events[-1].completion
    if turn.cancel_confirmed or end.abort_reason == pb.ABORT_REASON_USER:
        caused = turn.cancelled and end.abort_reason == pb.ABORT_REASON_USER
    elif end.status == pb.COMPLETION_STATUS_FAILED:
        caused = (end.erased or _lost_its_owner(turn)) and _deaths(evidence, turn)
    elif end.status == pb.COMPLETION_STATUS_ABORTED:
        caused = session.reset and end.abort_reason == pb.ABORT_REASON_RESET
    else:
        caused = end.status == pb.COMPLETION_STATUS_COMPLETED and calls
    if not caused:
        errors = [event.error.message for event in turn.events if event.HasField("error")]
        status = pb.CompletionStatus.Name(end.status)
        yield ENDING, f"{status} {pb.AbortReason.Name(end.abort_reason)} {errors}, run by {calls}"


def _lost_its_owner(turn):
    return any(event.error.code == pb.ERROR_CODE_OWNER_LOST for event in turn.events)


def _deaths(evidence, turn):
    """The kills and long freezes that may have hit the turn's replica while it ran."""
    started = next((_time(event) for event in turn.events if event.HasField("started")), 0)
    owners = evidence.calls.get(turn.name)
    return [
        fault
        for fault in evidence.faults
        if fault.kind in ("kill", "freeze")
        and (not owners or fault.replica in owners)
        and started < fault.ended
        and fault.began < _time(turn.events[-1])
    ]


def _time(event):
    return event.create_time.ToMicroseconds() / 1e6
