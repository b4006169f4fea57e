/** A reply: its text, with each part at the place where it was added. */

import { type BotMessage, pb } from "golemd/browser";
import { memo } from "preact/compat";
import { Attachment } from "./attachment.js";
import { Markdown } from "./markdown.js";
import { startOf } from "./progress.js";
import { Content, indented, ToolCall } from "./tool-call.js";

const GROUP_SIZE = 50;

const decoder = new TextDecoder();

/** A part, if any, and the text before it. */
interface Piece {
  text: string;
  part?: pb.Part;
  /** These two are for a tool call only, so that no other part is drawn again for them. */
  result?: pb.ToolResult | undefined;
  isRunning?: boolean;
}

/** `limit` is set while only the start is to be drawn. */
export function Reply(props: { reply: BotMessage; name: string; limit: number | undefined }) {
  const { reply, name, limit } = props;
  const { message, isTyping } = reply;
  const pieces = piecesOf(reply, limit ?? Number.POSITIVE_INFINITY);
  const groups = Array.from({ length: Math.ceil(pieces.length / GROUP_SIZE) }, (_, index) =>
    pieces.slice(index * GROUP_SIZE, (index + 1) * GROUP_SIZE),
  );
  const note = isTyping ? activityOf(reply.raw) : endingOf(message);
  const asks = message.parts.some(({ kind }) => kind.case === "toolCall" && kind.value.pending);
  return (
    <article class="reply" aria-busy={limit !== undefined || (isTyping && !asks)}>
      <h2>{name}</h2>
      {groups.map((group, index) => (
        <Group key={index} pieces={group} turnId={message.turnId} />
      ))}
      {message.payloadJson && <Content label="Payload" text={indented(message.payloadJson)} />}
      {message.blobIds.map((id) => (
        <Attachment key={id} blobId={id} />
      ))}
      {note && <p class="faint">{note}</p>}
      {isTyping && !asks && <div class="typing" />}
    </article>
  );
}

function piecesOf({ message, isTyping }: BotMessage, limit: number): Piece[] {
  const results = new Map<string, pb.ToolResult>();
  for (const { kind } of message.parts) {
    if (kind.case === "toolResult") results.set(kind.value.toolCallId, kind.value);
  }
  const [body, parts] = startOf(message, limit);
  const pieces: Piece[] = [];
  let shown = 0;
  const textUpTo = (end: number) => {
    const text = end > shown ? decoder.decode(body.subarray(shown, end)) : "";
    shown = Math.max(shown, end);
    return text;
  };
  for (const part of parts) {
    const { kind } = part;
    if (kind.case === "toolResult") continue;
    const piece: Piece = { text: textUpTo(part.bodyOffset), part };
    if (kind.case === "toolCall") {
      piece.result = results.get(kind.value.id);
      piece.isRunning = isTyping && !piece.result;
    }
    pieces.push(piece);
  }
  const text = textUpTo(body.length);
  return text ? [...pieces, { text }] : pieces;
}

/** Neither Preact nor the browser's layout looks inside a group that has not changed. */
const Group = memo(
  ({ pieces, turnId }: { pieces: Piece[]; turnId: string }) => (
    <div class="pieces">
      {pieces.flatMap(({ text, part, ...call }, index) => [
        text !== "" && <Markdown key={`text ${index}`} text={text} />,
        part && <Part key={index} part={part} turnId={turnId} {...call} />,
      ])}
    </div>
  ),
  ({ pieces: before }, { pieces }) =>
    before.length === pieces.length && pieces.every((piece, index) => same(piece, before[index])),
);

function same(one: Piece, other: Piece | undefined): boolean {
  return (["text", "part", "result", "isRunning"] as const).every(
    (key) => one[key] === other?.[key],
  );
}

type PartProps = Pick<Piece, "result" | "isRunning"> & { part: pb.Part; turnId: string };

const Part = memo(({ part, turnId, result, isRunning = false }: PartProps) => {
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
      return <ToolCall call={kind.value} {...{ part, turnId, result, isRunning }} />;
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
