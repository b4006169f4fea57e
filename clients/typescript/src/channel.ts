/** One session, kept as a `Conversation` for a user interface. */

import { create } from "@bufbuild/protobuf";
import { Backoff } from "./backoff.js";
import { Breaks } from "./breaks.js";
import { type ChatOptions, newRequestId } from "./chat-options.js";
import type { Client } from "./client.js";
import { Conversation } from "./conversation.js";
import { CallError, ClosedError } from "./errors.js";
import { Listeners, notify } from "./listeners.js";
import type { UserMessage } from "./messages.js";
import * as pb from "./pb.js";
import { Scopes } from "./scopes.js";
import { type Events, stream } from "./streaming.js";

export interface ChannelState {
  /** A message is being sent, or a reply is unfinished. */
  readonly isConnecting: boolean;
  readonly conversation: Conversation;
  /** Why the channel cannot follow the session now. */
  readonly error?: CallError | undefined;
}

export interface ChannelOptions {
  /** Called with the first state, and after each change. */
  observer?: (state: ChannelState) => unknown;
  /** Also shows what other clients and workers add. It keeps one stream open. */
  live?: boolean;
}

export interface SendOptions
  extends Omit<ChatOptions, "sessionKey">,
    Pick<UserMessage, "filePreviewUrls" | "documentNames"> {}

/** In place of a turn's id: the whole session. */
const SESSION = "";

/**
 * Make one with `create` or `reset`.
 *
 * ```ts
 * const channel = await Channel.create(client, "user-123", { observer: render });
 * await channel.sendMessage("Hello");
 * ```
 */
export class Channel {
  readonly #options: ChannelOptions;
  readonly #scopes = new Scopes();
  readonly #breaks = new Breaks();
  readonly #following = new Set<string>();
  /** Turns that the server refused to show, which must not keep the channel busy. */
  readonly #lost = new Set<string>();
  /** One for each send, which resolves once the server has its turn, or never will. */
  readonly #sends = new Set<Promise<void>>();
  #conversation: Conversation;
  #error: CallError | undefined;
  #state: ChannelState | undefined;
  #closed = false;

  private constructor(
    readonly client: Client,
    readonly sessionKey: string,
    conversation: Conversation,
    options: ChannelOptions,
  ) {
    this.#conversation = conversation;
    this.#options = options;
  }

  /** Starts from a conversation, or else the history, and follows its unfinished turns. */
  static async create(
    client: Client,
    sessionKey: string,
    options: ChannelOptions & { conversation?: Conversation } = {},
  ): Promise<Channel> {
    const conversation =
      options.conversation ?? Conversation.fromHistory(await client.fullHistory(sessionKey));
    const channel = new Channel(client, sessionKey, conversation, options);
    channel.#follow();
    channel.#publish();
    return channel;
  }

  /** Erases the session, and sends a first message if one is given as for `sendMessage`. */
  static async reset(
    client: Client,
    sessionKey: string,
    options: ChannelOptions & SendOptions & { text?: string } = {},
  ): Promise<Channel> {
    const channel = new Channel(client, sessionKey, new Conversation(), options);
    try {
      await channel.sendMessage(options.text ?? "", { ...options, reset: true });
    } catch (error) {
      channel.close();
      throw error;
    }
    return channel;
  }

  get conversation(): Conversation {
    return this.#conversation;
  }

  /** The same object until something changes. */
  get state(): ChannelState {
    const conversation = this.#conversation;
    const unfinished = [...conversation.openTurns.keys()].some((id) => !this.#lost.has(id));
    const isConnecting = !this.#closed && (this.#sends.size > 0 || unfinished);
    const last = this.#state;
    const same =
      last?.conversation === conversation &&
      last.isConnecting === isConnecting &&
      last.error === this.#error;
    return same ? last : { isConnecting, conversation, error: this.#error };
  }

  /** Shows the message at once, sends it, and resolves when its turn has ended. */
  async sendMessage(text: string, options: SendOptions = {}): Promise<pb.Completion> {
    const { sessionKey } = this;
    const requestId = options.requestId || newRequestId();
    const message = userMessage(requestId, text, options);
    const scope = this.#scopes.open(options.signal);
    const { signal } = scope;
    let completion: pb.Completion | undefined;
    let arrived = () => {};
    const arrival = new Promise<void>((resolve) => {
      arrived = resolve;
    });
    this.#sends.add(arrival);
    try {
      const events = this.client.chat(text, { ...options, sessionKey, requestId, signal });
      this.#show(message);
      this.#publish();
      for await (const event of events) {
        if (event.event.case !== "reset") arrived();
        this.#apply(event);
        if (event.event.case === "reset") this.#show(message);
        if (event.event.case === "completion") completion = event.event.value;
        this.#publish();
        if (this.#breaks.isDue()) await this.#breaks.take();
      }
      return create(pb.CompletionSchema, completion);
    } finally {
      scope.abort();
      arrived();
      this.#sends.delete(arrival);
      if (!completion || this.#options.live) this.#follow();
      this.#publish();
    }
  }

  /** As `Client.cancel`, but never overtakes a message that is on its way. */
  async cancel(which?: Parameters<Client["cancel"]>[1]): Promise<boolean> {
    await Promise.all(this.#sends);
    return this.client.cancel(this.sessionKey, which);
  }

  /** Stops following and observing. The client stays open, and turns go on. */
  close(): void {
    this.#closed = true;
    this.#scopes.close(new ClosedError("channel"));
    this.#publish();
  }

  #show(message: UserMessage): void {
    const isBlank = !message.text.trim() && !message.blobIds?.length;
    if (isBlank || this.#conversation.get(message.id)) return;
    this.#conversation = this.#conversation.pushMessage(message);
  }

  #apply(event: pb.StreamEvent): void {
    this.#conversation = this.#conversation.onMessage(event);
    this.#error = undefined;
  }

  #follow(): void {
    for (const turnId of this.#options.live ? [SESSION] : this.#conversation.openTurns.keys()) {
      if (this.#closed || this.#following.has(turnId)) continue;
      this.#following.add(turnId);
      const scope = this.#scopes.open();
      this.#watch(turnId, scope.signal)
        .catch((error) => this.#giveUp(turnId, error))
        .finally(() => {
          this.#following.delete(turnId);
          scope.abort();
        });
    }
  }

  /** Outlasts any outage, and tells the observer of one that the client gave up on. */
  async #watch(turnId: string, signal: AbortSignal): Promise<void> {
    const backoff = new Backoff();
    for (;;) {
      const { cursor, openTurns } = this.#conversation;
      const afterSequence = turnId === SESSION ? cursor : openTurns.get(turnId);
      if (afterSequence === undefined) return;
      try {
        if (this.#error) await this.#awaitServer(signal);
        for await (const event of this.#eventsOf(turnId, afterSequence, signal)) {
          this.#apply(event);
          this.#publish();
          if (this.#breaks.isDue()) await this.#breaks.take();
        }
        return;
      } catch (error) {
        if (!(error instanceof CallError && error.transient)) throw error;
        this.#error = error;
        this.#publish();
        await backoff.wait(Number.POSITIVE_INFINITY, signal);
      }
    }
  }

  #eventsOf(turnId: string, afterSequence: bigint, signal: AbortSignal): Events {
    const { client, sessionKey } = this;
    if (turnId !== SESSION) return client.watch(sessionKey, { turnId, afterSequence, signal });
    // Without the client's listeners, which would hear this channel's own turns twice.
    const request = create(pb.WatchRequestSchema, { sessionKey, afterSequence });
    return stream(client, new Listeners({}), request, { signal });
  }

  /** A quiet session sends no event, so a cheap call has to show that an outage is over. */
  async #awaitServer(signal: AbortSignal): Promise<void> {
    const { connection } = this.client;
    const request = { sessionKey: this.sessionKey, pageSize: 1 };
    await connection.call((call) => connection.assistant.getHistory(request, call), signal);
    this.#error = undefined;
    this.#publish();
  }

  #giveUp(turnId: string, error: unknown): void {
    if (this.#closed) return;
    for (const id of turnId === SESSION ? this.#conversation.openTurns.keys() : [turnId]) {
      this.#lost.add(id);
    }
    this.#error = CallError.from(error);
    this.#publish();
  }

  #publish(): void {
    const { state } = this;
    if (state === this.#state) return;
    this.#state = state;
    if (!this.#closed) notify(this.#options.observer, state);
  }
}

function userMessage(id: string, text: string, options: SendOptions): UserMessage {
  const { blobIds, filePreviewUrls, documentNames } = options;
  return { type: "user", id, time: new Date(), text, blobIds, filePreviewUrls, documentNames };
}
