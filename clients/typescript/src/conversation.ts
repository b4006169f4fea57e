/** An immutable model of a session, for display. */

import { equals } from "@bufbuild/protobuf";
import { List, Map as PersistentMap } from "immutable";
import type { ConversationMessage } from "./messages.js";
import * as pb from "./pb.js";
import {
  EMPTY_VIEW,
  idOf,
  isOpen,
  messageOf,
  messagesOf,
  type TurnView,
  timeOf,
  withEvent,
  withPushed,
  withStored,
} from "./turn-view.js";

/** A turn's messages stay together, so the unit is the turn. The maps give a view's place. */
interface State {
  readonly views: List<TurnView>;
  readonly byTurn: PersistentMap<string, number>;
  readonly byMessage: PersistentMap<string, number>;
  /** The sequence that each unfinished turn has reached. */
  readonly open: PersistentMap<string, bigint>;
  readonly sequence: bigint;
  /** Events up to here were erased by a reset, or are in the history that was loaded. */
  readonly floor: bigint;
}

const EMPTY: State = {
  views: List(),
  byTurn: PersistentMap(),
  byMessage: PersistentMap(),
  open: PersistentMap(),
  sequence: 0n,
  floor: 0n,
};

/**
 * The messages of a session. Every change gives a new conversation.
 *
 * ```ts
 * let conversation = new Conversation();
 * for await (const event of client.chat("Hello")) conversation = conversation.onMessage(event);
 * ```
 *
 * Several streams may feed one conversation, as long as each turn's events have no gap.
 */
export class Conversation {
  #state = EMPTY;
  #messages: ReadonlyMap<string, ConversationMessage> | undefined;

  constructor(messages: Iterable<ConversationMessage> = []) {
    for (const message of messages) this.#state = push(this.#state, message);
  }

  /** The conversation that a history holds. Its messages must be oldest first. */
  static fromHistory({ messages, sequence }: pb.GetHistoryResponse): Conversation {
    let state = { ...EMPTY, sequence, floor: sequence };
    for (const message of messages) {
      const place = state.byTurn.get(message.turnId);
      state = put(state, place, withStored(viewAt(state, place), message), [idOf(message)]);
    }
    return Conversation.#of(state);
  }

  static #of(state: State): Conversation {
    const conversation = new Conversation();
    conversation.#state = state;
    return conversation;
  }

  /** The messages by id, in order. The map is built when first read: `get` needs none. */
  get messages(): ReadonlyMap<string, ConversationMessage> {
    if (!this.#messages) {
      const messages = new Map<string, ConversationMessage>();
      for (const view of this.#state.views) {
        for (const message of messagesOf(view)) messages.set(message.id, message);
      }
      this.#messages = messages;
    }
    return this.#messages;
  }

  get(id: string): ConversationMessage | undefined {
    return messageOf(viewAt(this.#state, placeOf(this.#state, id)), id);
  }

  /** The id of each unfinished turn, with the sequence to watch it from. */
  get openTurns(): ReadonlyMap<string, bigint> {
    return new Map(this.#state.open);
  }

  /** The sequence to watch the session from. */
  get cursor(): bigint {
    const { floor, open, sequence } = this.#state;
    const behind = open.reduce((least, own) => (own < least ? own : least), sequence);
    return later(floor, behind);
  }

  /** Adds a message at the end, or replaces the one with its id. */
  pushMessage(message: ConversationMessage): Conversation {
    return Conversation.#of(push(this.#state, message));
  }

  /** Applies an event. One that is repeated, late or of an unknown turn gives `this`. */
  onMessage(event: pb.StreamEvent): Conversation {
    const state = apply(this.#state, event);
    return state === this.#state ? this : Conversation.#of(state);
  }
}

function apply(state: State, next: pb.StreamEvent): State {
  const { event, sequence } = next;
  if (event.case === "error" && sequence === 0n) return refuse(state, event.value, timeOf(next));
  if (sequence <= state.floor) return state;
  if (event.case === "reset") return reset(state, sequence);

  let place = state.byTurn.get(next.turnId);
  let ids: string[] = [];
  if (place !== undefined) {
    const reached = state.open.get(next.turnId);
    if (reached === undefined || sequence <= reached) return state;
  } else if (event.case === "accepted" && event.value.message) {
    const id = idOf(event.value.message);
    ids = [id, event.value.replyId];
    place = state.byMessage.get(id);
  } else if (event.case === "message") {
    ids = [event.value.id];
  } else {
    return state;
  }
  const view = withEvent(viewAt(state, place), next);
  return put({ ...state, sequence: later(state.sequence, sequence) }, place, view, ids);
}

/** A refusal has no sequence, so only one that equals the last message is a repeat. */
function refuse(state: State, error: pb.Error, time: Date): State {
  const last = state.views.last()?.first;
  if (last?.type === "error" && +last.time === +time && equals(pb.ErrorSchema, last.error, error)) {
    return state;
  }
  return push(state, { type: "error", id: `refusal#${state.views.size}`, error, time });
}

/** Turns that another stream has delivered from after the reset stay. */
function reset(state: State, floor: bigint): State {
  return state.views
    .filter((view) => view.sequence > floor)
    .reduce(
      (kept: State, view) =>
        put(
          kept,
          undefined,
          view,
          messagesOf(view).map(({ id }) => id),
        ),
      {
        ...EMPTY,
        floor,
        sequence: later(state.sequence, floor),
      },
    );
}

function push(state: State, message: ConversationMessage): State {
  const place = placeOf(state, message.id);
  return put(state, place, withPushed(viewAt(state, place), message), [message.id]);
}

/** Stores a view at its place, or with no place at the end, and indexes its new ids. */
function put(state: State, given: number | undefined, view: TurnView, ids: string[]): State {
  const place = given ?? state.views.size;
  const { turnId } = view;
  return {
    ...state,
    views: state.views.set(place, view),
    byTurn: turnId && ids.length > 0 ? state.byTurn.set(turnId, place) : state.byTurn,
    byMessage: ids.reduce((places, id) => places.set(id, place), state.byMessage),
    open: isOpen(view) ? state.open.set(turnId, view.sequence) : state.open.delete(turnId),
  };
}

function viewAt(state: State, place: number | undefined): TurnView {
  return place === undefined ? EMPTY_VIEW : state.views.get(place, EMPTY_VIEW);
}

function placeOf(state: State, id: string): number | undefined {
  // The ids of tool calls and errors are made from their reply's.
  return [id, id.slice(0, id.lastIndexOf("#"))]
    .map((name) => state.byMessage.get(name))
    .find((place) => messageOf(viewAt(state, place), id));
}

function later(one: bigint, other: bigint): bigint {
  return one > other ? one : other;
}
