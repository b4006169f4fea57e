/** A tool call with its result, and the buttons that approve or deny it. */

import { pb } from "golemd/browser";
import { useMemo, useState } from "preact/hooks";
import { Attachment } from "./attachment.js";
import { focusComposer, useSession } from "./context.js";

const DEEPEST_INDENT = 12;

export function ToolCall(props: {
  call: pb.ToolCall;
  part: pb.Part;
  result: pb.ToolResult | undefined;
  turnId: string;
  /** It has no result, and its turn has not ended. */
  isRunning: boolean;
}) {
  const { call, result } = props;
  const asks = props.isRunning && call.pending && call.actor === pb.Actor.APPROVER;
  const text = useMemo(() => indented(call.argumentsJson), [call.argumentsJson]);
  let state = props.isRunning ? "running" : "unfinished";
  if (call.pending) state = asks ? "needs approval" : "waiting for the caller";
  if (result) state = result.isError ? "failed" : "done";
  if (result?.isError && call.actor === pb.Actor.APPROVER) state = "denied or failed";

  return (
    <details class={asks ? "tool asks" : "tool"} open={asks}>
      <summary>
        <code>{visible(call.name)}</code> <small data-state={state}>{state}</small>
      </summary>
      <Content label="Arguments" text={text} whole={call.overflow} />
      {props.part.clipped && <p class="faint">These arguments were shortened to fit.</p>}
      {result && <Content label="Result" text={result.content} whole={result.overflow} />}
      {asks && <Approval call={call} turnId={props.turnId} />}
    </details>
  );
}

function Approval({ call, turnId }: { call: pb.ToolCall; turnId: string }) {
  const { client, sessionKey, attempt } = useSession();
  const [reason, setReason] = useState("");

  function answer(click: MouseEvent, approve: boolean) {
    // The next call's button may appear in the same place between the two of a double click.
    if (click.detail > 1) return;
    focusComposer();
    attempt(() => client.answerToolCall(sessionKey, call.id, { turnId, approve, reason }));
  }

  return (
    <fieldset class="actions" aria-label={`Run ${call.name}?`}>
      <input
        aria-label="Reason"
        placeholder="Reason, if any"
        value={reason}
        onInput={(event) => setReason(event.currentTarget.value)}
      />
      <button type="button" onClick={(click) => answer(click, false)}>
        Deny
      </button>
      <button type="button" class="primary" onClick={(click) => answer(click, true)}>
        Approve
      </button>
    </fieldset>
  );
}

/** `whole` is set if the text is only a preview. */
export function Content(props: { label: string; text: string; whole?: pb.Overflow | undefined }) {
  const { label, whole } = props;
  return (
    <div class="content">
      <small>{whole ? `${label} (only the start)` : label}</small>
      <pre tabindex={0}>{props.text}</pre>
      {whole && <Attachment blobId={whole.blobId} name={`${label.toLowerCase()}.txt`} />}
    </div>
  );
}

/** Only moves white space. Parsing would round numbers, and an approver must see what runs. */
export function indented(json: string): string {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, DEEPEST_INDENT)))}`;
  return visible(json).replace(/"(?:[^"\\]|\\.)*"?|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (["{", "[", ","].includes(token)) return token + line();
    if (["}", "]"].includes(token)) return line() + token;
    return token === ":" ? ": " : token.trim();
  });
}

/** Spells out the characters that hide text or change its order. */
function visible(text: string): string {
  return text.replace(/\p{Cf}/gu, (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`);
}
