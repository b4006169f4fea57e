"""Types what a CLI says of a failed model call."""

from golemd import v1 as pb
from golemd_server.engines.model.failures import ProviderError, unavailable
from golemd_server.errors import EngineError
from golemd_server.unicode import mend


def provider_error(status: int | None, said: object) -> EngineError:
    """Without an HTTP status, the provider was not reached or its stream broke."""
    if not status:
        return unavailable(f"the model call failed: {mend(str(said or 'no reason given'))}")
    error = ProviderError(status, said)
    if error.too_long:
        error.code = pb.ERROR_CODE_BUDGET_EXCEEDED
    return error
