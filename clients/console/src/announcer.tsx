/** Tells a screen reader how the latest reply stands. Streamed text itself would be a stutter. */

import type { ConversationMessage } from "golemd/browser";
import { useState } from "preact/hooks";
import { endingOf } from "./reply.js";

const SPOKEN_CHARACTERS = 2000;

export function Announcer(props: {
  messages: ConversationMessage[];
  name: string;
  /** The replies that are not yet whole on the page, by id. */
  undrawn: ReadonlyMap<string, unknown>;
}) {
  const { messages, name, undrawn } = props;
  const replies = messages.filter((message) => message.type === "bot");
  const reply = replies.find(({ isTyping }) => isTyping) ?? replies.at(-1);
  // A reply that had ended before the page opened is no news.
  const [old] = useState(reply?.isTyping ? undefined : reply?.id);
  let news = "";
  if (reply && reply.id !== old && undrawn.has(reply.id)) {
    news = `${name} is replying.`;
  } else if (reply?.isTyping) {
    const calls = reply.message.parts.map(({ kind }) =>
      kind.case === "toolCall" ? kind.value : undefined,
    );
    const asking = calls.find((call) => call?.pending);
    news = asking ? `${name} asks to run ${asking.name}.` : `${name} is replying.`;
  } else if (reply && reply.id !== old) {
    const ending = reply.message.error?.message ?? endingOf(reply.message);
    news = `${name}: ${reply.text.slice(0, SPOKEN_CHARACTERS)} ${ending}`;
  }
  return (
    <p class="unseen" role="status">
      {news}
    </p>
  );
}
