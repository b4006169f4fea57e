/** Spreads the drawing of a large reply over many frames, so that none of them takes long. */

import type { ConversationMessage, pb } from "golemd/browser";
import { useEffect, useState } from "preact/hooks";

// Work is counted in bytes of text. A part takes about as long to draw as this many.
const PART = 150;
const STEP = 12_000;
// One endless list is parsed anew at each step. Longer steps then keep the total in proportion.
const SLOW_STEP_MS = 200;
const START = { limit: STEP, step: STEP };

const encoder = new TextEncoder();

/** By id, how far to draw each reply that is not yet drawn whole. */
export function useProgress(messages: ConversationMessage[]): ReadonlyMap<string, number> {
  const [progress, setProgress] = useState(new Map<string, typeof START>());
  const began = performance.now();
  const limits = new Map<string, number>();
  for (const each of messages) {
    const { limit } = progress.get(each.id) ?? START;
    if (each.type === "bot" && exceeds(each.message, limit)) limits.set(each.id, limit);
  }

  function advance() {
    const wasSlow = performance.now() - began > SLOW_STEP_MS;
    const next = new Map(progress);
    for (const [id, limit] of limits) {
      const step = wasSlow ? 2 * (progress.get(id) ?? START).step : STEP;
      next.set(id, { limit: limit + step, step });
    }
    setProgress(next);
  }

  // The effect runs after this frame is painted, so that no frame draws a reply twice.
  useEffect(() => {
    if (limits.size === 0) return;
    const frame = requestAnimationFrame(advance);
    return () => cancelAnimationFrame(frame);
  });
  return limits;
}

function exceeds({ body, parts }: pb.Message, limit: number): boolean {
  const room = limit - PART * parts.length;
  // A UTF-16 unit takes up to 3 bytes, so most bodies need no encoding.
  return 3 * body.length > room && encoder.encode(body).length > room;
}

/** The start of a reply that fits a limit. The body is in UTF-8, as the parts' offsets are. */
export function startOf(message: pb.Message, limit: number): [Uint8Array, pb.Part[]] {
  const parts = message.parts.filter(
    (part, index) => part.bodyOffset + PART * (index + 1) <= limit,
  );
  const body = encoder.encode(message.body);
  let end = Math.min(limit - PART * parts.length, message.parts[parts.length]?.bodyOffset ?? limit);
  while (((body[end] ?? 0) & 0xc0) === 0x80) end--;
  return [body.subarray(0, end), parts];
}
