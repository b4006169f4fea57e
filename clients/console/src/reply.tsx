/** A reply: its text, with each part at the place where it was added. */

import { type BotMessage, pb } from "golemd/browser";
import type { ComponentChild } from "preact";
import { memo } from "preact/compat";
import { Attachment } from "./attachment.js";
import { Markdown } from "./markdown.js";
import { Content, indented, ToolCall } from "./tool-call.js";

const encoder = new TextEncoder();
const decoder = new TextDecoder();

export function Reply({ reply, name }: { reply: BotMessage; name: string }) {
  const { message, isTyping } = reply;
  const results = new Map<string, pb.ToolResult>();
  for (const { kind } of message.parts) {
    if (kind.case === "toolResult") results.set(kind.value.toolCallId, kind.value);
  }

  // Offsets count UTF-8 bytes.
  const body = encoder.encode(message.body);
  const pieces: ComponentChild[] = [];
  let shown = 0;
  const addText = (end: number) => {
    if (end <= shown) return;
    pieces.push(<Markdown key={`at ${shown}`} text={decoder.decode(body.subarray(shown, end))} />);
    shown = end;
  };
  for (const [index, part] of message.parts.entries()) {
    if (part.kind.case === "toolResult") continue;
    addText(part.bodyOffset);
    const { kind } = part;
    const call = kind.case === "toolCall" && { result: results.get(kind.value.id), isTyping };
    pieces.push(<Part key={index} part={part} turnId={message.turnId} {...call} />);
  }
  addText(body.length);

  const note = isTyping ? activityOf(reply.raw) : endingOf(message);
  const asks = message.parts.some(({ kind }) => kind.case === "toolCall" && kind.value.pending);
  return (
    <article class="reply" aria-busy={isTyping && !asks}>
      <h2>{name}</h2>
      {pieces}
      {message.payloadJson && <Content label="Payload" text={indented(message.payloadJson)} />}
      {message.blobIds.map((id) => (
        <Attachment key={id} blobId={id} />
      ))}
      {note && <p class="faint">{note}</p>}
      {isTyping && !asks && <div class="typing" />}
    </article>
  );
}

interface PartProps {
  part: pb.Part;
  turnId: string;
  /** These two are for a tool call only, so that no other part is drawn again for them. */
  result?: pb.ToolResult | undefined;
  isTyping?: boolean;
}

const Part = memo(({ part, turnId, result, isTyping = false }: PartProps) => {
  const { kind, clipped } = part;
  switch (kind.case) {
    case "thinking":
      return (
        <details class="thinking">
          <summary>Thinking</summary>
          <p dir="auto">{kind.value.content + (clipped ? "…" : "")}</p>
          {kind.value.overflow && (
            <Attachment blobId={kind.value.overflow.blobId} name="thinking.txt" />
          )}
        </details>
      );
    case "toolCall":
      return <ToolCall call={kind.value} {...{ part, turnId, result, isTyping }} />;
    case "file":
      return <Attachment blobId={kind.value.blobId} name={kind.value.name} />;
    case "custom":
      return (
        <details class="tool">
          <summary>
            <code>{kind.value.type}</code>
          </summary>
          <Content
            label="Value"
            text={indented(kind.value.valueJson)}
            whole={kind.value.overflow}
          />
        </details>
      );
    default:
      return null;
  }
});

function activityOf(last: pb.StreamEvent | undefined): string {
  const event = last?.event;
  if (event?.case === "warning") return event.value.message;
  return event?.case === "process" && !event.value.ended ? `${event.value.name}…` : "";
}

/** What the text does not show of how a reply ended. An error is a message of its own. */
export function endingOf({ state, stopReason, body, parts, payloadJson }: pb.Message): string {
  if (state === pb.MessageState.CANCELLED) return "Stopped.";
  if (state === pb.MessageState.REFUSED) return "Declined.";
  if (state !== pb.MessageState.COMPLETED) return "";
  if (stopReason === "max_tokens") return "Cut off at the token limit.";
  return body || parts.length > 0 || payloadJson ? "" : "No reply.";
}
