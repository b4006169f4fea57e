/** Calls the user's functions. One that throws is logged and disturbs nothing. */

import { type StreamEvent, StreamEventSchema } from "./pb.js";

export type EventKind = NonNullable<StreamEvent["event"]["case"]>;
export type EventOf<K extends EventKind> = StreamEvent & { event: { case: K } };
export type Listener<K extends EventKind = EventKind> = (event: EventOf<K>) => unknown;

/** Kinds of event that belong together. */
export const EventGroup = {
  RunInit: ["accepted"],
  Message: ["started", "message", "text", "edit", "completion"],
  ToolCall: ["toolCall", "toolAnswer", "toolResult"],
  Process: ["process"],
  RunDone: ["completion"],
  RunError: ["error"],
} as const satisfies Record<string, readonly EventKind[]>;

type Group = keyof typeof EventGroup;

/** `onRunInit`, `onMessage`, `onToolCall`, `onProcess`, `onRunDone` and `onRunError`. */
export type GroupListeners = {
  [G in Group as `on${G}`]?: Listener<(typeof EventGroup)[G][number]>;
};

const KINDS = StreamEventSchema.fields.filter((field) => field.oneof).map((f) => f.localName);

export class Listeners {
  #entries: { kinds: readonly string[]; listener: Listener }[] = [];

  constructor(given: GroupListeners) {
    for (const group of Object.keys(EventGroup) as Group[]) {
      const listener = given[`on${group}`];
      if (listener) this.add(EventGroup[group], listener as Listener);
    }
  }

  /** Returns a function that removes the listener. */
  add(kinds: readonly EventKind[], listener: Listener): () => void {
    const unknown = kinds.find((kind) => !KINDS.includes(kind));
    if (unknown) throw new TypeError(`"${unknown}" is not one of ${KINDS.join(", ")}`);
    const entry = { kinds, listener };
    this.#entries = [...this.#entries, entry];
    return () => {
      this.#entries = this.#entries.filter((other) => other !== entry);
    };
  }

  emit(event: StreamEvent): void {
    for (const { kinds, listener } of this.#entries) {
      if (kinds.includes(event.event.case ?? "")) notify(listener, event as EventOf<EventKind>);
    }
  }

  clear(): void {
    this.#entries = [];
  }
}

/** Calls a listener. An async one is not waited for. */
export function notify<A extends unknown[]>(
  listener: ((...values: A) => unknown) | undefined,
  ...values: A
): void {
  try {
    const result = listener?.(...values);
    if (result instanceof Promise) result.catch(report);
  } catch (error) {
    report(error);
  }
}

function report(error: unknown): void {
  console.error("golemd: a listener threw", error);
}
