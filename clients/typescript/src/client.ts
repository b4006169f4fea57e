/** The client of AssistantService. */

import { create } from "@bufbuild/protobuf";
import { download, readUpload, streamUpload, type Uploader, type UploadOptions } from "./blobs.js";
import { type ChatOptions, chatRequest, type Fields, type WatchOptions } from "./chat-options.js";
import { type ClosableTransport, Connection, type ConnectionOptions } from "./connection.js";
import { TurnError } from "./errors.js";
import { Health, HealthCheckResponse_ServingStatus } from "./gen/grpc/health/v1/health_pb.js";
import { type EventKind, type GroupListeners, type Listener, Listeners } from "./listeners.js";
import * as pb from "./pb.js";
import { type Events, stream } from "./streaming.js";

export interface ClientOptions extends ConnectionOptions, GroupListeners {
  /** May change or replace each ChatRequest before it is first sent. */
  transform?: (request: pb.ChatRequest) => pb.ChatRequest | undefined;
  /** Replaces the streaming upload, for a transport that cannot stream requests. */
  uploader?: Uploader;
}

export type ToolAnswer =
  { approve: boolean; reason?: string } | { result: string; isError?: boolean };

/**
 * Talks to one golemd server. In Node, get one from `connect` in "golemd/node".
 *
 * ```ts
 * for await (const { event } of client.chat("Hello", { sessionKey: "demo" })) {
 *   if (event.case === "text") process.stdout.write(event.value.content);
 * }
 * ```
 */
export class Client {
  readonly connection: Connection;
  readonly #assistant: Connection["assistant"];
  readonly #options: ClientOptions;
  readonly #listeners: Listeners;

  constructor(transport: ClosableTransport, options: ClientOptions = {}) {
    this.connection = new Connection(transport, options);
    this.#assistant = this.connection.assistant;
    this.#options = options;
    this.#listeners = new Listeners(options);
  }

  /** Ends every open call and removes the listeners. Turns go on in the server. */
  close(): void {
    this.#listeners.clear();
    this.connection.close();
  }

  /**
   * Listens to one kind of event, such as "text", or to an `EventGroup`, on all streams.
   * Returns a function that removes the listener.
   */
  on<K extends EventKind>(kind: K | readonly K[], listener: Listener<NoInfer<K>>): () => void {
    return this.#listeners.add(typeof kind === "string" ? [kind] : kind, listener as Listener);
  }

  /**
   * Sends a message, and yields its turn's events up to exactly one completion.
   *
   * A lost connection is resumed, and the turn never runs twice. Leaving the loop ends the
   * call; the turn goes on unless `cancelOnDisconnect` is set.
   */
  chat(message: string, options: ChatOptions = {}): Events {
    const original = chatRequest(message, options);
    const { requestId } = original;
    const request = create(pb.ChatRequestSchema, this.#options.transform?.(original) ?? original);
    request.requestId ||= requestId;
    return stream(this, this.#listeners, request, options);
  }

  /** Chats, and returns the reply's text. Throws `TurnError` unless the turn completes. */
  async ask(message: string, options: ChatOptions = {}): Promise<string> {
    let error: pb.Error | undefined;
    let completion = create(pb.CompletionSchema);
    for await (const { event } of this.chat(message, options)) {
      if (event.case === "error") error = event.value;
      if (event.case === "completion") completion = event.value;
    }
    const { COMPLETED, SILENT } = pb.CompletionStatus;
    if (completion.status === COMPLETED || completion.status === SILENT) return completion.text;
    throw new TurnError(completion, error);
  }

  /** Yields a session's events for ever, or one turn's up to its completion. */
  watch(sessionKey: string, options: WatchOptions = {}): Events {
    return stream(
      this,
      this.#listeners,
      create(pb.WatchRequestSchema, { ...options, sessionKey }),
      options,
    );
  }

  /** Stops the running turn, or the one named. True if this call stopped something. */
  async cancel(
    sessionKey: string,
    which: { turnId?: string; includeQueued?: boolean } = {},
  ): Promise<boolean> {
    // Without a turn's id, a second try could stop the next turn.
    const { cancelled } = await this.connection[which.turnId ? "call" : "callOnce"]((call) =>
      this.#assistant.cancel({ ...which, sessionKey }, call),
    );
    return cancelled;
  }

  /** Aborts the session's turns and erases its content. */
  async resetSession(sessionKey: string): Promise<void> {
    await this.connection.callOnce((call) => this.#assistant.resetSession({ sessionKey }, call));
  }

  /** Reads one page of messages. */
  history(
    sessionKey: string,
    page: { pageSize?: number; pageToken?: string; newestFirst?: boolean } = {},
  ): Promise<pb.GetHistoryResponse> {
    return this.connection.call((call) =>
      this.#assistant.getHistory({ ...page, sessionKey }, call),
    );
  }

  /** Reads all pages as one, with the `sequence` to watch from. */
  async fullHistory(sessionKey: string): Promise<pb.GetHistoryResponse> {
    const history = await this.history(sessionKey, { pageSize: 1000 });
    while (history.nextPageToken) {
      const pageToken = history.nextPageToken;
      const page = await this.history(sessionKey, { pageSize: 1000, pageToken });
      history.messages.push(...page.messages);
      history.nextPageToken = page.nextPageToken;
    }
    return history;
  }

  /** Gives `approve` or `result` for a pending call. False if it was pending no more. */
  async answerToolCall(
    sessionKey: string,
    toolCallId: string,
    given: ToolAnswer & { turnId?: string; signal?: AbortSignal },
  ): Promise<boolean> {
    const answer: pb.AnswerToolCallRequest["answer"] =
      "result" in given
        ? { case: "result", value: given.result }
        : { case: "approve", value: given.approve };
    // A call's id is unique only in its turn.
    const { accepted } = await this.connection[given.turnId ? "call" : "callOnce"](
      (call) => this.#assistant.answerToolCall({ ...given, sessionKey, toolCallId, answer }, call),
      given.signal,
    );
    return accepted;
  }

  /** Stores a file of up to 32 MiB. Give its `id` to `chat` in `blobIds`. */
  async uploadFile(
    file: Blob | Uint8Array,
    sessionKey: string,
    options: UploadOptions = {},
  ): Promise<pb.Blob> {
    const upload = await readUpload(file, sessionKey, options);
    const { uploader = streamUpload } = this.#options;
    const { blob } = await this.connection.call(
      (call) => uploader(upload, this.connection, call),
      options.signal,
    );
    return create(pb.BlobSchema, blob);
  }

  /** Reads a blob, with its name and media type. */
  downloadFile(
    blobId: string,
    sessionKey: string,
    options: { signal?: AbortSignal } = {},
  ): Promise<File> {
    return download(this.connection, blobId, sessionKey, options.signal);
  }

  async getSession(sessionKey: string): Promise<pb.Session> {
    const { session } = await this.connection.call((call) =>
      this.#assistant.getSession({ sessionKey }, call),
    );
    return create(pb.SessionSchema, session);
  }

  /** Reads one page of sessions. */
  listSessions(
    request: Fields<typeof pb.ListSessionsRequestSchema> = {},
  ): Promise<pb.ListSessionsResponse> {
    return this.connection.call((call) => this.#assistant.listSessions(request, call));
  }

  getAssistant(): Promise<pb.GetAssistantResponse> {
    return this.connection.call((call) => this.#assistant.getAssistant({}, call));
  }

  /** Calls the model once, with no session. */
  complete(request: Fields<typeof pb.CompleteRequestSchema>): Promise<pb.CompleteResponse> {
    return this.connection.callOnce((call) => this.#assistant.complete(request, call));
  }

  countTokens(
    request: Fields<typeof pb.CountTokensRequestSchema>,
  ): Promise<pb.CountTokensResponse> {
    return this.connection.callOnce((call) => this.#assistant.countTokens(request, call));
  }

  /** Asks the standard health service. */
  async isServing(): Promise<boolean> {
    const health = this.connection.stub(Health);
    const { status } = await this.connection.call((call) => health.check({}, call));
    return status === HealthCheckResponse_ServingStatus.SERVING;
  }
}
