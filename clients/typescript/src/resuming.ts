/** Event streams that outlive their connection. */

import { Code } from "@connectrpc/connect";
import { Backoff } from "./backoff.js";
import type { Attempt, Connection } from "./connection.js";
import { CallError } from "./errors.js";
import type { ChatRequest, StreamEvent, WatchRequest } from "./pb.js";

/** The events of a Chat or a Watch, with no gap, repeat or heartbeat. */
export async function* resuming(
  connection: Connection,
  request: ChatRequest | WatchRequest,
  signal: AbortSignal,
): AsyncGenerator<StreamEvent> {
  const oneTurn = isChat(request) || request.turnId !== "";
  const backoff = new Backoff();
  let last: StreamEvent | undefined;
  let completed = false;
  for (;;) {
    // A refusal is not stored, and a retry may be admitted: its error is held back until its
    // completion shows that this is the answer.
    let refusal: StreamEvent | undefined;
    try {
      for await (const event of connection.read(after(last, connection, request), signal)) {
        backoff.reset();
        const kind = event.event.case;
        if (event.sequence > 0n) {
          last = event;
        } else if (kind !== "completion") {
          if (kind === "error") refusal = event;
          continue;
        } else if (refusal) {
          yield refusal;
        }
        completed = oneTurn && kind === "completion";
        yield event;
      }
      // A Watch of one turn ends with no completion if its cursor was already past that.
      if (completed || (oneTurn && !isChat(request))) return;
      throw new CallError(Code.Unavailable, "the stream ended early");
    } catch (error) {
      if (completed) return;
      await connection.waitOrThrow(error, backoff, signal);
    }
  }
}

/** The request is sent until a stored event has come. From then on, Watch gives the rest. */
function after(
  last: StreamEvent | undefined,
  { assistant }: Connection,
  request: ChatRequest | WatchRequest,
): Attempt<AsyncIterable<StreamEvent>> {
  if (last === undefined) {
    return (call) =>
      isChat(request) ? assistant.chat(request, call) : assistant.watch(request, call);
  }
  const { sessionKey } = request;
  const turnId = isChat(request) ? last.turnId : request.turnId;
  return (call) => assistant.watch({ sessionKey, turnId, afterSequence: last.sequence }, call);
}

function isChat(request: ChatRequest | WatchRequest): request is ChatRequest {
  return request.$typeName === "golemd.v1.ChatRequest";
}
