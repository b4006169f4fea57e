/** The messages. It stays at its end while the reader does. */

import type { Conversation, ConversationMessage } from "golemd/browser";
import { memo } from "preact/compat";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Announcer } from "./announcer.js";
import { Attachment } from "./attachment.js";
import { sentence } from "./problems.js";
import { useProgress } from "./progress.js";
import { Reply } from "./reply.js";

const PAGE_SIZE = 100;
const NEAR_END_PX = 60;

export function Transcript(props: {
  conversation: Conversation | undefined;
  name: string;
  /** Each message that the reader sends brings them back to the end. */
  sentCount: number;
}) {
  const { conversation, name } = props;
  const [count, setCount] = useState(PAGE_SIZE);
  const box = useRef<HTMLElement>(null);
  const isAtEnd = useRef(true);
  const lastTop = useRef(0);
  // A reply shows its own tool calls, each at its place in the text.
  const all = [...(conversation?.messages.values() ?? [])].filter((m) => m.type !== "tool-call");
  const shown = all.slice(-count);
  const limits = useProgress(shown);

  function keepAtEnd() {
    if (box.current && isAtEnd.current) box.current.scrollTop = box.current.scrollHeight;
  }

  useLayoutEffect(() => {
    isAtEnd.current = true;
  }, [props.sentCount]);
  useLayoutEffect(keepAtEnd);
  useLayoutEffect(() => {
    const sizes = new ResizeObserver(keepAtEnd);
    if (box.current) sizes.observe(box.current);
    return () => sizes.disconnect();
  }, []);

  function noteScroll() {
    if (!box.current) return;
    const { scrollHeight, scrollTop, clientHeight } = box.current;
    // The text may have grown since a scroll of ours, so only a move upwards leaves the end.
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) isAtEnd.current = true;
    else if (scrollTop < lastTop.current) isAtEnd.current = false;
    lastTop.current = scrollTop;
  }

  return (
    <section class="transcript" aria-label="Messages" tabindex={0} ref={box} onScroll={noteScroll}>
      {conversation && all.length === 0 && (
        <div class="empty">
          <img src="icon.svg" alt="" width="44" height="44" />
          <h2>Talk to {name}</h2>
          <p class="faint">Enter sends, and Shift+Enter starts a new line.</p>
        </div>
      )}
      {all.length > count && (
        <button type="button" class="earlier" onClick={() => setCount(count + PAGE_SIZE)}>
          Show earlier messages
        </button>
      )}
      {shown.map((message) => (
        <Message key={message.id} message={message} name={name} limit={limits.get(message.id)} />
      ))}
      {conversation && <Announcer messages={all} name={name} undrawn={limits} />}
    </section>
  );
}

interface MessageProps {
  message: ConversationMessage;
  name: string;
  limit: number | undefined;
}

const Message = memo(({ message, name, limit }: MessageProps) => {
  if (message.type === "error") return <p class="problem">{sentence(message.error.message)}</p>;
  if (message.type === "bot") return <Reply reply={message} name={name} limit={limit} />;
  if (message.type !== "user") return null;
  return (
    <article class="user">
      <h2 class="unseen">You</h2>
      {message.text && <p dir="auto">{message.text}</p>}
      {message.payloadJson && <code>{message.payloadJson}</code>}
      {message.blobIds?.map((id) => (
        <Attachment key={id} blobId={id} />
      ))}
    </article>
  );
});
