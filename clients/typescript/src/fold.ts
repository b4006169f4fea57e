/** Folds a turn's events into the reply that people see, as the server does for its history. */

import { create } from "@bufbuild/protobuf";
import { indexAfter, indexOf, type PartIndex } from "./part-index.js";
import * as pb from "./pb.js";
import { characterStart, toUtf8 } from "./utf8.js";

const STATES: Partial<Record<pb.CompletionStatus, pb.MessageState>> = {
  [pb.CompletionStatus.COMPLETED]: pb.MessageState.COMPLETED,
  [pb.CompletionStatus.SILENT]: pb.MessageState.COMPLETED,
  [pb.CompletionStatus.REFUSED]: pb.MessageState.REFUSED,
  [pb.CompletionStatus.ABORTED]: pb.MessageState.CANCELLED,
};

/** A reply, with what saves each event from counting its body and walking its parts. */
export interface Reply {
  readonly message: pb.Message;
  /** The body's length in UTF-8. */
  readonly bodyBytes: number;
  readonly index: PartIndex;
}

export const NEW_REPLY = replyOf(
  create(pb.MessageSchema, {
    role: pb.Role.ASSISTANT,
    state: pb.MessageState.STREAMING,
    type: "text",
  }),
);

export function replyOf(message: pb.Message): Reply {
  return { message, bodyBytes: toUtf8(message.body).length, index: indexOf(message.parts) };
}

/** The reply after its turn's next event. The given one stays as it is. */
export function fold(reply: Reply, next: pb.StreamEvent): Reply {
  const { event, sequence } = next;
  const message = { ...reply.message, ...changes(reply, next), sequence };
  let { bodyBytes } = reply;
  if (event.case === "text") bodyBytes += toUtf8(event.value.content).length;
  else if (message.body !== reply.message.body) bodyBytes = toUtf8(message.body).length;
  const index = indexAfter(reply.index, next, reply.message.parts, message.parts);
  return { message, bodyBytes, index };
}

function changes(reply: Reply, { event, turnId, createTime }: pb.StreamEvent): Partial<pb.Message> {
  const { body, parts } = reply.message;
  switch (event.case) {
    case "accepted": {
      const { replyId, message, traceId } = event.value;
      return { id: replyId, replyTo: message?.id ?? "", traceId, turnId, createTime };
    }
    case "message":
      return event.value;
    case "text":
      return { body: body + event.value.content };
    case "thinking":
      return { parts: withThinking(reply, event.value) };
    case "toolCall":
      return { parts: withPart(reply, create(pb.PartSchema, { kind: event })) };
    case "toolResult": {
      const added = withPart(reply, create(pb.PartSchema, { kind: event }));
      const id = event.value.toolCallId;
      return {
        parts: reply.index.asked.has(id) ? settled(added, (call) => call.id === id) : added,
      };
    }
    case "toolAnswer":
      return { parts: settled(parts, (call) => call.id === event.value.toolCallId) };
    case "edit":
      return edited(reply, event.value);
    case "error":
      return { error: event.value };
    case "completion": {
      const state = STATES[event.value.status] ?? pb.MessageState.FAILED;
      return { state, stopReason: event.value.stopReason, parts: settled(parts, () => true) };
    }
    default:
      return {};
  }
}

function edited(reply: Reply, { change }: pb.Edit): Partial<pb.Message> {
  const { parts } = reply.message;
  switch (change.case) {
    case "setBody": {
      const bytes = toUtf8(change.value);
      const moved = (part: pb.Part) => placed(part, characterStart(bytes, part.bodyOffset));
      return { body: change.value, parts: parts.map(moved) };
    }
    case "addPart":
      return { parts: withPart(reply, change.value) };
    case "replacePart": {
      const { index, part } = change.value;
      const old = parts[index];
      return old && part ? { parts: parts.with(index, placed(part, old.bodyOffset)) } : {};
    }
    case "clearParts":
      return { parts: [] };
    default:
      return {};
  }
}

function placed(part: pb.Part, bodyOffset: number): pb.Part {
  return { ...part, bodyOffset };
}

function withPart({ message, bodyBytes }: Reply, part: pb.Part): pb.Part[] {
  return [...message.parts, placed(part, bodyBytes)];
}

function withThinking(reply: Reply, value: pb.Thinking): pb.Part[] {
  const { parts } = reply.message;
  const last = parts.at(-1);
  if (last?.kind.case !== "thinking" || last.bodyOffset !== reply.bodyBytes) {
    return withPart(reply, create(pb.PartSchema, { kind: { case: "thinking", value } }));
  }
  const longer = { ...last.kind.value, content: last.kind.value.content + value.content };
  return parts.with(-1, { ...last, kind: { case: "thinking", value: longer } });
}

/** The parts, with the chosen tool calls pending no more. */
function settled(parts: pb.Part[], chosen: (call: pb.ToolCall) => boolean): pb.Part[] {
  return parts.map((part) =>
    part.kind.case === "toolCall" && part.kind.value.pending && chosen(part.kind.value)
      ? { ...part, kind: { case: "toolCall", value: { ...part.kind.value, pending: false } } }
      : part,
  );
}
