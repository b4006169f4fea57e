/** Spreads text out in time, for display. */

import { create } from "@bufbuild/protobuf";
import { sleep } from "./backoff.js";
import { type StreamEvent, TextSchema } from "./pb.js";
import { toUtf8 } from "./utf8.js";

// A word, cut short so that scripts without spaces are paced too.
const PIECE = /\s*\S{1,12}|\s+/gu;

export class Pacer {
  #due = 0;

  constructor(private readonly ms: number) {}

  /** Cuts text into words. Each piece's sequence is a true cursor. */
  *split(events: StreamEvent[]): Generator<StreamEvent> {
    for (const event of events) {
      if (event.event.case !== "text") {
        yield event;
        continue;
      }
      const whole = event.event.value.content;
      let sequence = event.sequence - BigInt(toUtf8(whole).length);
      for (const [content] of whole.matchAll(PIECE)) {
        sequence += BigInt(toUtf8(content).length);
        const value = create(TextSchema, { content });
        yield { ...event, sequence, event: { case: "text", value } };
      }
    }
  }

  /** Holds a piece of text until `ms` after the one before. */
  async wait({ event }: StreamEvent, signal: AbortSignal): Promise<void> {
    if (event.case !== "text") return;
    await sleep(this.#due - performance.now(), signal);
    this.#due = performance.now() + this.ms;
  }
}
