/** What a reply's messages need of its parts, kept up to date so that no read walks them. */

import { List, Map as PersistentMap } from "immutable";
import type * as pb from "./pb.js";

export interface PartIndex {
  readonly thinking: string;
  /** The place of each tool call among the parts. */
  readonly calls: List<number>;
  /** The place of each call's latest result, by the call's id. */
  readonly results: PersistentMap<string, number>;
  /** Has the id of every call that is pending, and perhaps of some that were. */
  readonly asked: PersistentMap<string, true>;
}

const EMPTY: PartIndex = {
  thinking: "",
  calls: List(),
  results: PersistentMap(),
  asked: PersistentMap(),
};

export function indexOf(parts: pb.Part[]): PartIndex {
  return parts.reduce(withPart, EMPTY);
}

/** The index once an event has changed the parts from `before` to `parts`. */
export function indexAfter(
  index: PartIndex,
  { event }: pb.StreamEvent,
  before: pb.Part[],
  parts: pb.Part[],
): PartIndex {
  if (event.case === "thinking") {
    return { ...index, thinking: index.thinking + event.value.content };
  }
  const change = event.case === "edit" ? event.value.change : undefined;
  if (event.case === "message" || change?.case === "clearParts") return indexOf(parts);
  if (change?.case === "replacePart") {
    const place = change.value.index;
    return entryOf(before[place]) === entryOf(parts[place]) ? index : indexOf(parts);
  }
  const added = parts[before.length];
  return added ? withPart(index, added, before.length) : index;
}

function withPart(index: PartIndex, { kind }: pb.Part, place: number): PartIndex {
  switch (kind.case) {
    case "thinking":
      return { ...index, thinking: index.thinking + kind.value.content };
    case "toolCall": {
      const asked = kind.value.pending ? index.asked.set(kind.value.id, true) : index.asked;
      return { ...index, calls: index.calls.push(place), asked };
    }
    case "toolResult":
      return { ...index, results: index.results.set(kind.value.toolCallId, place) };
    default:
      return index;
  }
}

/** All that the index holds of a part, as text to compare. */
function entryOf(part: pb.Part | undefined): string {
  const kind = part?.kind;
  if (kind?.case === "thinking") return `thinking ${kind.value.content}`;
  if (kind?.case === "toolCall") return kind.value.pending ? `asked ${kind.value.id}` : "call";
  return kind?.case === "toolResult" ? `result ${kind.value.toolCallId}` : "";
}
