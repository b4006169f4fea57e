/** One turn of a `Conversation`, and the messages that show it. */

import { timestampDate } from "@bufbuild/protobuf/wkt";
import { Map as PersistentMap } from "immutable";
import { fold, NEW_REPLY, type Reply, replyOf } from "./fold.js";
import type { ConversationMessage, UserMessage } from "./messages.js";
import * as pb from "./pb.js";
import { lastBytes } from "./utf8.js";

/** A pushed message that no turn has claimed is a view with only `first`. */
export interface TurnView {
  readonly first?: ConversationMessage | undefined;
  readonly reply?: Reply;
  readonly turnId: string;
  /** The end of the last event applied. */
  readonly sequence: bigint;
  readonly lastEvent?: pb.StreamEvent;
  /** When each tool call came, and under null the error. The stored reply does not say. */
  readonly times: PersistentMap<string | null, Date>;
  /** Stand in for messages of the same id until the turn's next event. */
  readonly pushed?: readonly ConversationMessage[];
}

export const EMPTY_VIEW: TurnView = { turnId: "", sequence: 0n, times: PersistentMap() };

export function isOpen(view: TurnView): boolean {
  return view.reply?.message.state === pb.MessageState.STREAMING;
}

/** A user's message goes by its request id, which its sender knew before the server did. */
export function idOf(message: pb.Message): string {
  return message.requestId || message.id;
}

export function timeOf({ createTime }: pb.Message | pb.StreamEvent): Date {
  return createTime ? timestampDate(createTime) : new Date(0);
}

export function withStored(view: TurnView, message: pb.Message): TurnView {
  const sequence = message.sequence > view.sequence ? message.sequence : view.sequence;
  const stored = { ...view, turnId: message.turnId, sequence };
  return message.role === pb.Role.USER
    ? { ...stored, first: userMessage(message, view.first) }
    : { ...stored, reply: replyOf(message) };
}

export function withPushed(view: TurnView, message: ConversationMessage): TurnView {
  if (view === EMPTY_VIEW || view.first?.id === message.id) return { ...view, first: message };
  return { ...view, pushed: [...(view.pushed ?? []), message] };
}

/** Applies the part of an event that lies past the view's sequence. */
export function withEvent(view: TurnView, next: pb.StreamEvent): TurnView {
  const { event, sequence, turnId } = next;
  let { first, times } = view;
  let unseen = next;
  if (event.case === "text" || event.case === "thinking") {
    const content = lastBytes(event.value.content, Number(sequence - view.sequence));
    unseen = { ...next, event: { ...event, value: { ...event.value, content } } as typeof event };
  } else if (event.case === "accepted" && event.value.message) {
    first = userMessage({ ...event.value.message, turnId, traceId: event.value.traceId }, first);
  } else if (event.case === "toolCall") {
    times = times.set(event.value.id, timeOf(next));
  } else if (event.case === "error") {
    times = times.set(null, timeOf(next));
  }
  const reply = fold(view.reply ?? NEW_REPLY, unseen);
  return { first, reply, turnId, sequence, lastEvent: next, times };
}

// Built when first read. An unchanged turn so keeps its objects, and a UI can skip them.
const shown = new WeakMap<TurnView, ReadonlyMap<string, ConversationMessage>>();

/** The user's message, the reply, its tool calls and its error, in that order. */
export function messagesOf(view: TurnView): ReadonlyMap<string, ConversationMessage> {
  let messages = shown.get(view);
  if (!messages) {
    const all = [...(view.first ? [view.first] : []), ...ofReply(view), ...(view.pushed ?? [])];
    messages = new Map(all.map((message) => [message.id, message]));
    shown.set(view, messages);
  }
  return messages;
}

function* ofReply(view: TurnView): Generator<ConversationMessage> {
  if (!view.reply) return;
  const { message } = view.reply;
  const time = timeOf(message);
  const origin = { traceId: message.traceId, turnId: view.turnId };
  const isTyping = isOpen(view);
  const calls: pb.ToolCall[] = [];
  const results = new Map<string, pb.ToolResult>();
  let thinking = "";
  for (const { kind } of message.parts) {
    if (kind.case === "thinking") thinking += kind.value.content;
    if (kind.case === "toolCall") calls.push(kind.value);
    if (kind.case === "toolResult") results.set(kind.value.toolCallId, kind.value);
  }
  yield {
    type: "bot",
    id: message.id,
    time,
    ...origin,
    message,
    text: message.body,
    isTyping,
    typingText: isTyping ? message.body : null,
    thinking,
    raw: view.lastEvent,
    eventType: view.lastEvent?.event.case,
  };
  for (const [callSeq, call] of calls.entries()) {
    const result = results.get(call.id);
    const isComplete = result !== undefined || !isTyping;
    yield {
      type: "tool-call",
      id: `${message.id}#${callSeq}`,
      time: view.times.get(call.id, time),
      ...origin,
      call,
      callSeq,
      toolName: call.name,
      toolsetName: call.toolset,
      get parameter() {
        return parameterOf(call);
      },
      result,
      isComplete,
      isPending: call.pending && !isComplete,
      eventType: result ? "toolResult" : "toolCall",
    };
  }
  if (message.error) {
    const { id, error } = message;
    yield { type: "error", id: `${id}#error`, time: view.times.get(null, time), ...origin, error };
  }
}

function parameterOf(call: pb.ToolCall): unknown {
  try {
    return JSON.parse(call.argumentsJson || "{}");
  } catch {
    return undefined;
  }
}

function userMessage(message: pb.Message, pushed?: ConversationMessage): UserMessage {
  const { body, payloadJson, blobIds, traceId, turnId } = message;
  return {
    ...(pushed?.type === "user" && pushed),
    type: "user",
    id: idOf(message),
    time: timeOf(message),
    traceId,
    turnId,
    text: body,
    payloadJson,
    blobIds,
  };
}
