"""Reads Telegram's updates as messages."""

from collections.abc import Sequence
from dataclasses import replace

from telegram import Message, MessageEntity, Update, User

from golemd_server.gateway.channel import Attachment, ChannelMessage
from golemd_server.gateway.splitting import fenced


def messages_of(updates: Sequence[Update], bot: User) -> list[ChannelMessage]:
    """The parts of an album become one message, which has the id of the first."""
    found: dict[object, ChannelMessage] = {}
    for update in updates:
        if (source := update.message) is None:
            continue
        message = _message(source, bot)
        key = (message.chat_id, message.sender_id, source.media_group_id or source.message_id)
        if first := found.get(key):
            message = replace(
                first,
                text=f"{first.text}\n{message.text}".strip(),
                mentioned=first.mentioned or message.mentioned,
                attachments=first.attachments + message.attachments,
            )
        found[key] = message
    return list(found.values())


def _message(source: Message, bot: User) -> ChannelMessage:
    sender_id, sender_name = _sender(source)
    text, mentioned = _text(source, bot)
    # In a forum, a message that answers nothing counts as a reply to its topic's first.
    answered = source.reply_to_message
    if answered and answered.forum_topic_created:
        answered = None
    if source.forward_origin and text:
        # Someone else's words, which must not be taken for this sender's command.
        text = f"(forwarded) {text}"
    return ChannelMessage(
        account_id=str(bot.id),
        chat_id=str(source.chat.id),
        chat_type="dm" if source.chat.type == "private" else "group",
        # A plain reply has a thread id too, but only a topic is a place of its own.
        thread_id=str(source.message_thread_id) if source.is_topic_message else "",
        message_id=str(source.message_id),
        sender_id=sender_id,
        sender_name=sender_name,
        from_bot=bool(source.from_user and source.from_user.is_bot and not source.sender_chat),
        text=text,
        mentioned=mentioned or bool(answered and _sender(answered)[0] == str(bot.id)),
        attachments=_attachments(source),
        raw=(_sender(answered)[0], answered.text or answered.caption or "") if answered else None,
    )


def _sender(source: Message) -> tuple[str, str]:
    # For an anonymous admin or a channel, `from_user` is one stand-in that all of them share.
    sender = source.sender_chat or source.from_user or source.chat
    return str(sender.id), sender.full_name or getattr(sender, "title", None) or ""


def _text(source: Message, bot: User) -> tuple[str, bool]:
    """The text with its code and links spelt out, less the bot's name; and whether it had that."""
    handle = f"@{bot.username}".lower()
    whole = source.text or source.caption or ""
    # Entities count UTF-16 units.
    units = whole.encode("utf-16-le", "surrogatepass")
    pieces, position, mentioned = [], 0, False
    for entity in source.entities or source.caption_entities:
        start, end = 2 * entity.offset, 2 * (entity.offset + entity.length)
        text = _decoded(units[start:end])
        if entity.type in ("mention", "bot_command") and text.lower().endswith(handle):
            written, mentioned = text[: -len(handle)], True
        else:
            written = _spelt_out(entity, text)
        if written != text and start >= position:
            pieces += [_decoded(units[position:start]), written]
            position = end
    return "".join([*pieces, _decoded(units[position:])]).strip() or whole, mentioned


def _decoded(units: bytes) -> str:
    return units.decode("utf-16-le", "replace")


def _spelt_out(entity: MessageEntity, text: str) -> str:
    match entity.type:
        case "code":
            return f"`{text}`"
        case "pre":
            return f"\n{fenced(text, entity.language or '')}\n"
        case "text_link":
            return f"[{text}]({entity.url})"
    return text


def _attachments(source: Message) -> tuple[Attachment, ...]:
    if source.photo:
        largest = max(source.photo, key=lambda size: size.width * size.height)
        return (Attachment(largest.file_id, "photo.jpg", "image/jpeg", largest.file_size or 0),)
    file = source.document or source.audio or source.video or source.voice or source.video_note
    if file is None:
        return ()
    name, media_type = getattr(file, "file_name", None), getattr(file, "mime_type", None)
    return (Attachment(file.file_id, name or "file", media_type or "", file.file_size or 0),)
