/** How far a Chat or a Watch has been read, and so how to resume it. It does no I/O. */

import { Code } from "@connectrpc/connect";
import type { Attempt, Connection } from "./connection.js";
import { CallError } from "./errors.js";
import type { ChatRequest, StreamEvent, WatchRequest } from "./pb.js";

export class Cursor {
  /** No more events will come. */
  finished = false;
  readonly #oneTurn: boolean;
  #last: StreamEvent | undefined;
  #refusal: StreamEvent | undefined;

  constructor(private readonly request: ChatRequest | WatchRequest) {
    this.#oneTurn = isChat(request) || request.turnId !== "";
  }

  /** The request is sent until a stored event has come. From then on, Watch gives the rest. */
  nextCall(assistant: Connection["assistant"]): Attempt<AsyncIterable<StreamEvent>> {
    const { request } = this;
    const last = this.#last;
    this.#refusal = undefined;
    if (last === undefined) {
      return (call) =>
        isChat(request) ? assistant.chat(request, call) : assistant.watch(request, call);
    }
    const { sessionKey } = request;
    const turnId = isChat(request) ? last.turnId : request.turnId;
    return (call) => assistant.watch({ sessionKey, turnId, afterSequence: last.sequence }, call);
  }

  /** The events to deliver now that this one has come. A heartbeat gives none. */
  take(event: StreamEvent): StreamEvent[] {
    const kind = event.event.case;
    if (kind === "completion") this.finished = this.#oneTurn;
    if (event.sequence) {
      this.#last = event;
      return [event];
    }
    // A refusal is not stored, and a retry may be admitted: its error is held back until its
    // completion shows that this is the answer.
    if (kind === "error") this.#refusal = event;
    if (kind !== "completion") return [];
    return this.#refusal ? [this.#refusal, event] : [event];
  }

  /** Notes that a call ended with status OK, and throws if that was too early. */
  callEnded(): void {
    // A Watch of one turn has no completion to give if it began past that.
    if (this.#oneTurn && !isChat(this.request)) this.finished = true;
    if (!this.finished) throw new CallError(Code.Unavailable, "the stream ended early");
  }
}

function isChat(request: ChatRequest | WatchRequest): request is ChatRequest {
  return request.$typeName === "golemd.v1.ChatRequest";
}
