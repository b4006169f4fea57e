/** Event streams that outlive their connection. */

import { Answerer } from "./answering.js";
import { Backoff } from "./backoff.js";
import type { StreamOptions } from "./chat-options.js";
import type { Client } from "./client.js";
import { Cursor } from "./cursor.js";
import { type Listeners, notify } from "./listeners.js";
import { Pacer } from "./pacing.js";
import type { ChatRequest, StreamEvent, WatchRequest } from "./pb.js";

export type Events = AsyncGenerator<StreamEvent, void, undefined>;

/**
 * The events of a Chat or a Watch, with no gap, repeat or heartbeat.
 *
 * This is the only async generator on an event's way, because each one costs more than all
 * the rest of the client's work for that event.
 */
export async function* stream(
  client: Client,
  listeners: Listeners,
  request: ChatRequest | WatchRequest,
  options: StreamOptions,
): Events {
  const { connection } = client;
  const cursor = new Cursor(request);
  const backoff = new Backoff();
  const pacer = options.paceMs ? new Pacer(options.paceMs) : undefined;
  let scope: AbortController | undefined;
  const answerer = new Answerer(client, request.sessionKey, options, (why) => scope?.abort(why));
  const announce = (event: StreamEvent) => {
    connection.log?.(`${event.event.case} at ${event.sequence} in turn ${event.turnId}`);
    answerer.see(event);
    listeners.emit(event);
    notify(options.onEvent, event);
  };
  notify(options.onStart);
  try {
    scope = connection.scopes.open(options.signal);
    const { signal } = scope;
    while (!cursor.finished) {
      try {
        for await (const next of connection.read(cursor.nextCall(connection.assistant), signal)) {
          backoff.reset();
          const events = cursor.take(next);
          for (const event of pacer?.split(events) ?? events) {
            if (pacer) await pacer.wait(event, signal);
            announce(event);
            yield event;
          }
        }
        cursor.callEnded();
      } catch (error) {
        if (!cursor.finished) await connection.waitOrThrow(error, backoff, signal);
      }
    }
  } catch (error) {
    notify(options.onError, error);
    throw error;
  } finally {
    scope?.abort();
    answerer.close();
    notify(options.onEnd);
  }
}
