"""Reads Slack's events as messages."""

import re
from dataclasses import dataclass
from typing import Any

from golemd_server.gateway.channel import Attachment, ChannelMessage
from golemd_server.gateway.mentions import has_mention, strip_mention

# Every other subtype is an edit, a deletion or a notice such as "has joined".
_SPOKEN = (None, "bot_message", "file_share", "me_message", "thread_broadcast")
_REFERENCE = re.compile(r"<([@#!]?)([^<>|]*)(?:\|([^<>]*))?>")


@dataclass(frozen=True, slots=True)
class SlackBot:
    team_id: str
    user_id: str
    bot_id: str
    name: str

    def message_of(self, kind: str, payload: dict[str, Any]) -> ChannelMessage | None:
        """None for an envelope that holds nothing said by someone else."""
        if kind == "slash_commands":
            event = {
                "channel": payload["channel_id"],
                "ts": payload["trigger_id"],
                "user": payload["user_id"],
                "text": f"<@{self.user_id}> {payload['command']} {payload.get('text', '')}",
            }
            return self._message(event)
        event = payload.get("event", {})
        # A mention comes as both, with one `ts`, so the second is a redelivery.
        if (
            event.get("type") not in ("message", "app_mention")
            or event.get("subtype") not in _SPOKEN
        ):
            return None
        if event.get("user") == self.user_id or event.get("bot_id") == self.bot_id:
            return None
        return self._message(event)

    def _message(self, event: dict[str, Any]) -> ChannelMessage:
        text = event.get("text") or ""
        mentioned = has_mention(text, self.user_id)
        if mentioned:
            text = strip_mention(text, self.user_id) or f"@{self.name}"
        files = [file for file in event.get("files", ()) if not file.get("is_external")]
        return ChannelMessage(
            account_id=f"{self.team_id}.{self.user_id}",
            chat_id=event["channel"],
            chat_type="dm" if event["channel"].startswith("D") else "group",
            thread_id=event.get("thread_ts", ""),
            message_id=event["ts"],
            sender_id=event.get("user") or event.get("bot_id", ""),
            sender_name=event.get("bot_profile", {}).get("name") or event.get("username", ""),
            from_bot="bot_id" in event,
            text=readable(text),
            mentioned=mentioned,
            attachments=tuple(
                Attachment(f["id"], f.get("name") or "", f.get("mimetype", ""), f.get("size", 0))
                for f in files
            ),
        )


def readable(text: str) -> str:
    """The text as its writer typed it, without Slack's brackets and escapes."""
    text = _REFERENCE.sub(_spelt_out, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _spelt_out(reference: re.Match[str]) -> str:
    sign, target, label = reference.groups()
    if sign == "!":
        return label or f"@{target}"
    if sign:
        return f"{sign}{label or target}"
    # Slack makes a link of what looks like an address, with what was typed as its label.
    if label and target in (label, f"mailto:{label}", f"http://{label}"):
        return label
    return f"{label} ({target})" if label else target
