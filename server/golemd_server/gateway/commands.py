"""The commands that the gateway carries out itself. Any other text goes to the assistant."""

import re
from dataclasses import dataclass

from golemd_server.gateway import approvals
from golemd_server.gateway.job import Job

_COMMAND = re.compile(
    r"[/!](?:(reset|stop|help|start)|(approve|deny)(?:[_ ]+(.*))?)", re.IGNORECASE | re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    words: str


def parse(text: str) -> Command | None:
    found = _COMMAND.fullmatch(text.strip())
    return Command((found[1] or found[2]).lower(), found[3] or "") if found else None


def _may_reset(job: Job) -> bool:
    message = job.delivery.message
    return message.chat_type == "dm" or job.access.may_reset_groups(message.sender_id)


async def obey(job: Job, command: Command) -> None:
    delivery = job.delivery
    if command.name == "stop" or (command.name == "reset" and _may_reset(job)):
        await _interrupt(job, command)
        return
    if delivery.outcome is None:
        delivery.outcome = await _outcome(job, command)
        await job.shared.inbox.save(delivery)
    await job.posting.notice("outcome", delivery.outcome)


async def _outcome(job: Job, command: Command) -> str:
    if command.name in ("approve", "deny"):
        return await approvals.answer(job, command.name == "approve", command.words)
    if command.name == "reset":
        return "Only an admin of this bot may reset a group's conversation."
    prefix = job.adapter.command_prefix
    return (
        f"Write to me and I will answer. {prefix}stop stops a reply,"
        f" and {prefix}reset makes me forget this conversation."
    )


async def _interrupt(job: Job, command: Command) -> None:
    delivery, lane = job.delivery, job.lane
    earlier = lane.jobs[: lane.jobs.index(job)]
    for other in earlier:
        other.interrupted = True
    if command.name == "reset":
        job.shared.rooms.forget(delivery.session_key)
    async with lane.sending:
        if delivery.outcome is None:
            if command.name == "reset":
                delivery.outcome = await _reset(job)
            else:
                stopped = await job.shared.client.cancel(delivery.session_key, include_queued=True)
                stopped |= any(other.withdrawn for other in earlier)
                delivery.outcome = "Stopped." if stopped else "There is nothing to stop."
            # Before a later message is sent, or a restart would stop that one too.
            await job.shared.inbox.save(delivery)
    async with lane.posting:
        await job.posting.notice("outcome", delivery.outcome)


async def _reset(job: Job) -> str:
    # Unlike ResetSession, this has a request id, so a redelivery cannot erase what came after.
    # The time tells this gateway's own retry from a redelivery, as it does for a message.
    delivery = job.delivery
    await job.shared.client.ask(
        session_key=delivery.session_key,
        reset=True,
        request_id=delivery.message.message_id,
        context=str(delivery.receive_time),
    )
    return "I have forgotten this conversation."
