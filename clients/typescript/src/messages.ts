/** The four kinds of message in a `Conversation`. Treat their protobuf fields as read-only. */

import type { EventKind } from "./listeners.js";
import type * as pb from "./pb.js";

interface Shown {
  readonly id: string;
  readonly time: Date;
  readonly traceId?: string;
  /** Unset until the server has accepted the turn. */
  readonly turnId?: string;
}

/** Its id is the `requestId` that sent it, if there was one. */
export interface UserMessage extends Shown {
  readonly type: "user";
  readonly text: string;
  readonly payloadJson?: string;
  readonly blobIds?: readonly string[];
  /** For your display only, like `documentNames`: the server never sees them. */
  readonly filePreviewUrls?: readonly string[];
  readonly documentNames?: readonly string[];
}

/** A reply. One whose turn is queued is typing and empty. */
export interface BotMessage extends Shown {
  readonly type: "bot";
  /** The reply so far, with its state, parts and stop reason. */
  readonly message: pb.Message;
  readonly text: string;
  readonly isTyping: boolean;
  /** The text while it is typing, and null after. */
  readonly typingText: string | null;
  readonly thinking: string;
  /** The last event that was applied to it, and its kind. Unset straight from a history. */
  readonly raw?: pb.StreamEvent;
  readonly eventType?: EventKind;
}

/** A tool call with its result. Its id is the reply's, "#" and `callSeq`. */
export interface ToolCallMessage extends Shown {
  readonly type: "tool-call";
  readonly call: pb.ToolCall;
  /** Counts the reply's calls from 0. */
  readonly callSeq: number;
  readonly toolName: string;
  readonly toolsetName: string;
  /** The arguments. Unset if `call` holds only a preview of them. */
  readonly parameter?: unknown;
  readonly result?: pb.ToolResult;
  /** It has a result, or its turn has ended. */
  readonly isComplete: boolean;
  /** It awaits `answerToolCall`. */
  readonly isPending: boolean;
  readonly eventType: "toolCall" | "toolResult";
}

/** Why a turn failed or a request was refused. */
export interface ErrorMessage extends Shown {
  readonly type: "error";
  readonly error: pb.Error;
}

export type ConversationMessage = UserMessage | BotMessage | ToolCallMessage | ErrorMessage;
