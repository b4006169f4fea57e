/** The options of `Client.chat` and `Client.watch`. */

import { create, type DescMessage, type MessageInitShape } from "@bufbuild/protobuf";
import type { AnswerOptions } from "./answering.js";
import { type ChatRequest, ChatRequestSchema, type StreamEvent } from "./pb.js";

/** A message's fields, each optional. */
export type Fields<D extends DescMessage> = Omit<MessageInitShape<D>, "$typeName" | "$unknown">;

/** What the client does with a stream's events. */
export interface StreamOptions extends AnswerOptions {
  /** Yields text a word at a time, this many milliseconds apart. */
  paceMs?: number;
  /** Ends the call, and makes the loop throw the signal's reason. */
  signal?: AbortSignal;
  /** Called once, before the first request. */
  onStart?: () => unknown;
  onEvent?: (event: StreamEvent) => unknown;
  /** Called with the error that the stream is about to throw. */
  onError?: (error: unknown) => unknown;
  /** Called once, last, however the stream ends. */
  onEnd?: () => unknown;
}

/** Adds the fields of `ChatRequest`, which assistant.proto describes. */
export interface ChatOptions
  extends StreamOptions,
    Omit<Fields<typeof ChatRequestSchema>, "message" | "tools"> {
  /** Any JSON value, or a function that gives one. */
  payload?: unknown;
}

export interface WatchOptions extends StreamOptions {
  /** The last sequence that you saw. Unset means from the beginning. */
  afterSequence?: bigint;
  /** Only this turn's events, up to its completion. */
  turnId?: string;
}

export function chatRequest(message: string, options: ChatOptions): ChatRequest {
  const payload = typeof options.payload === "function" ? options.payload() : options.payload;
  return create(ChatRequestSchema, {
    ...options,
    // Options spread from a ChatRequest must not pass for a finished one.
    $typeName: undefined,
    message,
    requestId: options.requestId || newRequestId(),
    payloadJson: JSON.stringify(payload) ?? options.payloadJson,
    tools: options.tools?.map(({ name, description, schema }) => ({
      name,
      description,
      inputSchemaJson: JSON.stringify(schema),
    })),
  });
}

/** Not `randomUUID`, which a browser has only on secure pages. */
export function newRequestId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
