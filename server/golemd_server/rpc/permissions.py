"""Says who may make which call, and in which tenant. Handlers check the session key."""

from collections.abc import Mapping
from urllib.parse import unquote

from google.protobuf.message import Message

from golemd import v1 as pb
from golemd_server.directory.server_config import NAME_RULE, is_name
from golemd_server.errors import RequestError, invalid
from golemd_server.rpc.identity import Identity

TENANT_HEADER = "golemd-tenant"

# "user" is a client that is confined to one end user. It makes no one-off calls, which would
# hand a browser the bare model. An RPC that is missing here stops the server from starting.
ALLOWED = {
    "Chat": {"client", "user"},
    "Watch": {"client", "user", "operator"},
    "Cancel": {"client", "user", "operator"},
    "ResetSession": {"client", "user"},
    "GetHistory": {"client", "user", "worker", "operator"},
    "AnswerToolCall": {"client", "user"},
    "UploadBlob": {"client", "user", "worker"},
    "DownloadBlob": {"client", "user", "worker", "operator"},
    "Complete": {"client"},
    "CountTokens": {"client"},
    "GetSession": {"client", "user", "worker", "operator"},
    "ListSessions": {"client", "user", "operator"},
    "GetAssistant": {"client", "user", "operator"},
    "AcquireLease": {"worker"},
    "RenewLease": {"worker"},
    "ReleaseLease": {"worker"},
    "Subscribe": {"worker"},
    "OpenReply": {"worker"},
    "PatchReply": {"worker"},
    "StreamReplyPatches": {"worker"},
    "GetMessage": {"worker", "operator"},
    "SendMessage": {"worker"},
    "SyncSession": {"worker"},
}


def check_role(identity: Identity, method: str) -> None:
    if identity.user and "user" not in ALLOWED[method]:
        raise _forbidden(f"a token that is confined to a user may not call {method}")
    if identity.role and identity.role not in ALLOWED[method]:
        raise _forbidden(f"a token with the role {identity.role} may not call {method}")


def tenant_of(identity: Identity, headers: Mapping[str, str]) -> str:
    if TENANT_HEADER not in headers:
        return identity.tenant
    # A header holds only ASCII, so other names are percent-encoded.
    tenant = unquote(headers[TENANT_HEADER])
    if not is_name(tenant):
        raise invalid(TENANT_HEADER, NAME_RULE)
    if tenant != identity.tenant and identity.role != "operator":
        raise _forbidden(f"only an operator's token may name another tenant in {TENANT_HEADER}")
    return tenant


def confine(request: Message, user: str, *, may_approve: bool) -> None:
    """Hold a request to what an end user may ask for."""
    if isinstance(request, pb.ChatRequest):
        # Hooks and tools act for this user, so it must be the token's.
        if request.user_id not in ("", user):
            raise _forbidden(f"this token may use only the user_id {user!r}")
        request.user_id = user
    elif isinstance(request, pb.AnswerToolCallRequest) and request.approve and not may_approve:
        raise _forbidden("an end user may approve a tool call only with auth.usersMayApprove")


def _forbidden(message: str) -> RequestError:
    return RequestError(pb.ERROR_REASON_FORBIDDEN, message)
