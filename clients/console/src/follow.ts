/** Keeps a session's conversation up to date while its tab is in sight. */

import { CallError, Channel, type Client, Code, Conversation } from "golemd/browser";
import { useEffect, useState } from "preact/hooks";
import { hasStatus } from "./problems.js";
import { withSlot } from "./slots.js";
import { pause, whileVisible } from "./waiting.js";

const TURN_MS = 500;
const RETRY_MS = 1000;

export interface Followed {
  /** Unset until the history is loaded. */
  conversation?: Conversation | undefined;
  error?: CallError | undefined;
}

export function useConversation(client: Client, sessionKey: string): Followed {
  const [shown, setShown] = useState<Followed>({});

  useEffect(() => {
    const show = paced(setShown);
    let conversation: Conversation | undefined;

    async function stream(signal: AbortSignal, isWanted: () => Promise<boolean>) {
      const channel = await Channel.create(client, sessionKey, {
        conversation,
        live: true,
        observer: (state) => {
          conversation = state.conversation;
          show(state);
        },
      });
      try {
        do {
          await pause(TURN_MS, signal);
          const { error } = channel.state;
          if (error && !error.transient) throw error;
        } while (!signal.aborted && !(await isWanted()));
      } finally {
        channel.close();
      }
    }

    return whileVisible(async (signal) => {
      while (!signal.aborted) {
        try {
          if (!conversation) {
            const history = await client.fullHistory(sessionKey);
            conversation ??= Conversation.fromHistory(history);
            show({ conversation });
          }
          await withSlot(signal, (isWanted) => stream(signal, isWanted));
        } catch (thrown) {
          if (signal.aborted) return;
          const error = CallError.from(thrown);
          // The store was replaced, so what is shown is no longer its history.
          if (hasStatus(error, Code.OutOfRange)) conversation = undefined;
          show({ conversation, error });
          if (!error.transient && error.status !== Code.OutOfRange) return;
          await pause(RETRY_MS, signal);
        }
      }
    });
  }, [client, sessionKey]);

  return shown;
}

/** Draws only the latest value, and rests for as long as that took, so that typing stays quick. */
function paced<T>(draw: (value: T) => void): (value: T) => void {
  let latest: T;
  let isBusy = false;
  return async (value) => {
    latest = value;
    if (isBusy) return;
    isBusy = true;
    for (let drawn: T | undefined; drawn !== latest; ) {
      const start = performance.now();
      drawn = latest;
      draw(drawn);
      await new Promise((resolve) => setTimeout(resolve, 16));
      await new Promise((resolve) => setTimeout(resolve, performance.now() - start));
    }
    isBusy = false;
  };
}
