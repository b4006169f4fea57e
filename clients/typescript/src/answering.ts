/** Answers a turn's pending tool calls: runs the caller's tools and asks its approver. */

import { Code } from "@connectrpc/connect";
import type { Client, ToolAnswer } from "./client.js";
import { CallError } from "./errors.js";
import { Actor, type StreamEvent, type ToolCall } from "./pb.js";

export interface CallContext {
  /** Aborts when no answer is wanted any more: another came first, or the stream ended. */
  signal: AbortSignal;
}

/** A tool that the caller runs itself. */
export interface Tool {
  name: string;
  description?: string;
  /** The JSON Schema of its arguments. Unset means no arguments. */
  schema?: object;
  /**
   * Takes the model's arguments. A result that is not a string is sent as JSON, and the model
   * is told of a thrown error. Without `run` the tool is only declared: answer its calls yourself.
   */
  run?(args: Record<string, unknown>, context: CallContext): unknown;
}

/** Returns true to approve a call. Anything else denies it, and a string says why. */
export type Approver = (
  call: ToolCall,
  context: CallContext,
) => boolean | string | Promise<boolean | string>;

export interface AnswerOptions {
  /** Tools that run here. */
  tools?: readonly Tool[];
  /** Decides on the calls that need approval. Unset leaves them to someone else. */
  approve?: Approver;
}

/** Calls are answered beside the stream, so it is still read and a cancel stops the work. */
export class Answerer {
  readonly #working = new Map<string, AbortController>();

  constructor(
    private readonly client: Client,
    private readonly sessionKey: string,
    private readonly options: AnswerOptions,
    private readonly onFailure: (error: unknown) => void,
  ) {}

  see({ event, turnId }: StreamEvent): void {
    if (event.case === "toolCall" && event.value.pending) {
      const work = new AbortController();
      this.#working.set(`${turnId} ${event.value.id}`, work);
      this.#answer(turnId, event.value, work.signal).catch((error) => {
        // NotFound means that a reset erased the turn, which its completion will say.
        const erased = error instanceof CallError && error.status === Code.NotFound;
        if (!work.signal.aborted && !erased) this.onFailure(error);
      });
    } else if (event.case === "toolAnswer" || event.case === "toolResult") {
      const key = `${turnId} ${event.value.toolCallId}`;
      this.#working.get(key)?.abort();
      this.#working.delete(key);
    } else if (event.case === "reset") {
      this.close(); // It may have erased the results before they were seen.
    }
  }

  close(): void {
    for (const work of this.#working.values()) work.abort();
    this.#working.clear();
  }

  async #answer(turnId: string, pending: ToolCall, signal: AbortSignal): Promise<void> {
    const { client, sessionKey } = this;
    const send = (answer: ToolAnswer) =>
      client.answerToolCall(sessionKey, pending.id, { ...answer, turnId, signal });
    const whole = async () => {
      if (!pending.overflow) return pending;
      const file = await client.downloadFile(pending.overflow.blobId, sessionKey, { signal });
      return { ...pending, argumentsJson: await file.text() };
    };
    const { approve, tools } = this.options;
    const tool = tools?.find(({ name }) => name === pending.name);
    let answer: ToolAnswer;
    if (pending.actor === Actor.APPROVER && approve) {
      answer = await decide(approve, await whole(), signal);
    } else if (pending.actor === Actor.CALLER && tool?.run) {
      answer = await run(tool, await whole(), signal);
    } else {
      return;
    }
    try {
      await send(answer);
    } catch (error) {
      if (!(error instanceof CallError) || error.transient) throw error;
      // Too large, say. The model is told so, or the turn would wait until it times out.
      const why = `The answer was refused: ${error.message}`;
      await send(
        "result" in answer ? { result: why, isError: true } : { approve: false, reason: why },
      );
    }
  }
}

async function decide(approve: Approver, call: ToolCall, signal: AbortSignal): Promise<ToolAnswer> {
  try {
    const verdict = await approve(call, { signal });
    return { approve: verdict === true, reason: typeof verdict === "string" ? verdict : "" };
  } catch (error) {
    signal.throwIfAborted();
    console.error(`golemd: the approver threw, so the call of ${call.name} is denied`, error);
    return { approve: false };
  }
}

async function run(tool: Tool, call: ToolCall, signal: AbortSignal): Promise<ToolAnswer> {
  try {
    const result = await tool.run?.(JSON.parse(call.argumentsJson || "{}"), { signal });
    return { result: typeof result === "string" ? result : JSON.stringify(result ?? null) };
  } catch (error) {
    return { result: String(error), isError: true };
  }
}
