"""What a chat user is told when a turn does not simply complete.

These are fixed words: an error's own message is for the operator, and may show internals.
"""

from golemd import v1 as pb

FAILED = "Sorry, something went wrong. Please try again."
DELAYED = "I can't get to this right now. I have your message, and will answer as soon as I can."
STOPPED = "This reply was stopped."
NO_DOWNLOAD = "I could not fetch a file in your message, so I have not answered it."
NO_UPLOAD = "I could not post a file that belongs to this reply."
CUT_SHORT = "This reply is too long to post here in full."

_BUSY = "The model is busy. Please try again in a little while."
_ERRORS = {
    pb.ERROR_CODE_QUEUE_FULL: "I am still on your earlier messages. Please send this again later.",
    pb.ERROR_CODE_TIMEOUT: "This took too long, so I stopped.",
    pb.ERROR_CODE_PROVIDER_RATE_LIMITED: _BUSY,
    pb.ERROR_CODE_PROVIDER_OVERLOADED: _BUSY,
    pb.ERROR_CODE_BUDGET_EXCEEDED: "That is more than I can read at once.",
    pb.ERROR_CODE_UNSUPPORTED_ATTACHMENT: "I can't read that kind of file.",
}


def too_large(limit: int) -> str:
    return f"I can only take files of up to {limit // 2**20} MB, so I have not answered this."


def of_error(error: pb.Error) -> str:
    return _ERRORS.get(error.code, FAILED)


def of_ending(completion: pb.Completion, error: pb.Error) -> str:
    """Empty if the reply speaks for itself."""
    match completion.status:
        case pb.COMPLETION_STATUS_COMPLETED if completion.stop_reason == "max_tokens":
            return "This reply reached its length limit."
        case pb.COMPLETION_STATUS_COMPLETED | pb.COMPLETION_STATUS_SILENT:
            return ""
        case pb.COMPLETION_STATUS_REFUSED:
            return "" if completion.text.strip() else "Sorry, I can't help with that."
        case pb.COMPLETION_STATUS_ABORTED if completion.abort_reason == pb.ABORT_REASON_SHUTDOWN:
            return "I was restarted before I could finish. Please ask again."
        case pb.COMPLETION_STATUS_ABORTED:
            return _ERRORS.get(error.code, STOPPED)
    return of_error(error)
