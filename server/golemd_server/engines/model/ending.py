"""What a model's last stop reason means for the caller."""

from collections.abc import Sequence

from golemd_server.engines.contract import Outcome
from golemd_server.engines.model.options import Settings
from golemd_server.engines.model.schema import mismatch
from golemd_server.unicode import mend


async def outcome_of(stop_reason: str, answer: Sequence[str], settings: Settings) -> Outcome:
    stop_reason = mend(stop_reason)[:100]
    if stop_reason == "refusal":
        return Outcome(stop_reason, refused=True)
    if stop_reason == "schema_enforcement_failed":
        raise mismatch("the provider could not hold the model to it")
    if settings.schema:
        await settings.schema.validate(mend("".join(answer)), stop_reason)
    return Outcome("end_turn" if stop_reason == "tool_use" else stop_reason)
