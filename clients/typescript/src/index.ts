/** The golemd client. Nothing here needs Node; "golemd/node" adds the gRPC transport. */

export { Code } from "@connectrpc/connect";
export type { Approver, CallContext, Tool } from "./answering.js";
export type { Upload, Uploader, UploadOptions } from "./blobs.js";
export { Channel, type ChannelOptions, type ChannelState, type SendOptions } from "./channel.js";
export {
  type ChatOptions,
  newRequestId,
  type StreamOptions,
  type WatchOptions,
} from "./chat-options.js";
export { Client, type ClientOptions, type ToolAnswer } from "./client.js";
export type { ClosableTransport, Connection } from "./connection.js";
export { Conversation } from "./conversation.js";
export { CallError, ClosedError, TurnError } from "./errors.js";
export { EventGroup, type EventKind, type EventOf, type Listener } from "./listeners.js";
export type * from "./messages.js";
export * as pb from "./pb.js";
export type { Events } from "./streaming.js";
