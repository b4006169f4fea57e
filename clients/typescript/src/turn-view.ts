/** One turn of a `Conversation`, and the messages that show it. */

import { timestampDate } from "@bufbuild/protobuf/wkt";
import { Map as PersistentMap } from "immutable";
import { fold, NEW_REPLY, type Reply, replyOf } from "./fold.js";
import type { ConversationMessage, ToolCallMessage, UserMessage } from "./messages.js";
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
  /** Filled in when read. An unchanged turn so keeps its objects, and a UI can skip them. */
  readonly built: { byId?: Map<string, ConversationMessage>; all?: ConversationMessage[] };
}

export const EMPTY_VIEW: TurnView = { turnId: "", sequence: 0n, times: PersistentMap(), built: {} };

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
  const stored = { ...view, turnId: message.turnId, sequence, built: {} };
  return message.role === pb.Role.USER
    ? { ...stored, first: userMessage(message, view.first) }
    : { ...stored, reply: replyOf(message) };
}

export function withPushed(view: TurnView, message: ConversationMessage): TurnView {
  const isFirst = view === EMPTY_VIEW || view.first?.id === message.id;
  const change = isFirst ? { first: message } : { pushed: [...(view.pushed ?? []), message] };
  return { ...view, ...change, built: {} };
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
  return { first, reply, turnId, sequence, lastEvent: next, times, built: {} };
}

/** The user's message, the reply, its tool calls and its error, in that order. */
export function messagesOf(view: TurnView): ConversationMessage[] {
  if (view.built.all) return view.built.all;
  const ids = view.first ? [view.first.id] : [];
  if (view.reply) {
    const { message, index } = view.reply;
    ids.push(message.id);
    for (let callSeq = 0; callSeq < index.calls.size; callSeq++) {
      ids.push(`${message.id}#${callSeq}`);
    }
    ids.push(`${message.id}#error`);
  }
  view.built.all = ids.flatMap((id) => messageOf(view, id) ?? []);
  return view.built.all;
}

/** Builds no other message of the turn than this one. */
export function messageOf(view: TurnView, id: string): ConversationMessage | undefined {
  const given = view.pushed?.findLast((message) => message.id === id);
  if (given) return given;
  if (view.first?.id === id) return view.first;
  if (!view.reply) return undefined;
  view.built.byId ??= new Map();
  const message = view.built.byId.get(id) ?? ofReply(view, view.reply, id);
  if (message) view.built.byId.set(id, message);
  return message;
}

function ofReply(view: TurnView, reply: Reply, id: string): ConversationMessage | undefined {
  const { message } = reply;
  const origin = { id, traceId: message.traceId, turnId: view.turnId };
  if (id === message.id) {
    const isTyping = isOpen(view);
    return {
      type: "bot",
      time: timeOf(message),
      ...origin,
      message,
      text: message.body,
      isTyping,
      typingText: isTyping ? message.body : null,
      thinking: reply.index.thinking,
      raw: view.lastEvent,
      eventType: view.lastEvent?.event.case,
    };
  }
  if (id === `${message.id}#error`) {
    const { error } = message;
    return (
      error && { type: "error", time: view.times.get(null, timeOf(message)), ...origin, error }
    );
  }
  const callSeq = Number.parseInt(id.slice(message.id.length + 1), 10);
  return callSeq >= 0 && id === `${message.id}#${callSeq}`
    ? toolCall(view, reply, callSeq)
    : undefined;
}

function toolCall(view: TurnView, reply: Reply, callSeq: number): ToolCallMessage | undefined {
  const { message, index } = reply;
  const asking = message.parts[index.calls.get(callSeq, message.parts.length)]?.kind;
  if (asking?.case !== "toolCall") return undefined;
  const call = asking.value;
  const answer = message.parts[index.results.get(call.id, message.parts.length)]?.kind;
  const result = answer?.case === "toolResult" ? answer.value : undefined;
  const isComplete = result !== undefined || !isOpen(view);
  return {
    type: "tool-call",
    id: `${message.id}#${callSeq}`,
    time: view.times.get(call.id) ?? timeOf(message),
    traceId: message.traceId,
    turnId: view.turnId,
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
