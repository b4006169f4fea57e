/** Spreads text out in time, for display. */

import { create } from "@bufbuild/protobuf";
import { sleep } from "./backoff.js";
import { type StreamEvent, TextSchema } from "./pb.js";
import { toUtf8 } from "./utf8.js";

// A word, cut short so that scripts without spaces are paced too.
const PIECE = /\s*\S{1,12}|\s+/gu;

/** Yields text a word at a time, `ms` apart. Each piece's sequence is a true cursor. */
export async function* paced(
  events: AsyncIterable<StreamEvent>,
  ms: number,
  signal: AbortSignal,
): AsyncGenerator<StreamEvent> {
  let due = 0;
  for await (const event of events) {
    if (event.event.case !== "text") {
      yield event;
      continue;
    }
    const whole = event.event.value.content;
    let sequence = event.sequence - BigInt(toUtf8(whole).length);
    for (const [content] of whole.matchAll(PIECE)) {
      sequence += BigInt(toUtf8(content).length);
      await sleep(due - performance.now(), signal);
      due = performance.now() + ms;
      yield { ...event, sequence, event: { case: "text", value: create(TextSchema, { content }) } };
    }
  }
}
