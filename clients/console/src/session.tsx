/** One session: its name, its messages and the box to write in. */

import { type Client, Code, type Conversation } from "golemd/browser";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Composer } from "./composer.js";
import { type OpenSession, SessionContext } from "./context.js";
import { useConversation } from "./follow.js";
import { Icon } from "./icons.js";
import { linkTo } from "./links.js";
import { describe, hasStatus } from "./problems.js";
import { Transcript } from "./transcript.js";

export function Session(props: {
  client: Client;
  sessionKey: string;
  name: string;
  onRefused: (error: unknown) => void;
}) {
  const { client, sessionKey, onRefused } = props;
  const { conversation, error } = useConversation(client, sessionKey);
  const [failure, setFailure] = useState<unknown>();
  const [sentCount, setSentCount] = useState(0);
  const confirmation = useRef<HTMLDialogElement>(null);
  const problem = failure ?? error;

  const session = useMemo<OpenSession>(
    () => ({
      client,
      sessionKey,
      async attempt(action) {
        setFailure(undefined);
        await action().catch(setFailure);
      },
    }),
    [client, sessionKey],
  );

  useEffect(() => {
    if (hasStatus(problem, Code.Unauthenticated)) onRefused(problem);
    // A token that is confined to a user has its sessions under a prefix.
    const prefix = error?.metadata.session_prefix;
    if (prefix && !sessionKey.includes("/")) location.replace(linkTo(prefix + sessionKey));
  }, [problem, error, sessionKey, onRefused]);

  function reset() {
    confirmation.current?.close();
    session.attempt(() => client.resetSession(sessionKey));
  }

  return (
    <SessionContext.Provider value={session}>
      <main class="session">
        <header>
          <button type="button" class="quiet menu" aria-label="Sessions" popovertarget="sessions">
            <Icon name="menu" />
          </button>
          <h1 dir="auto">{sessionKey}</h1>
          <button type="button" class="quiet" onClick={() => confirmation.current?.showModal()}>
            Reset
          </button>
        </header>
        <Transcript conversation={conversation} name={props.name} sentCount={sentCount} />
        <div class="bottom">
          <p class="problem" role="alert">
            {problem ? describe(problem) : ""}
            {!failure && error?.transient ? " Trying again…" : ""}
          </p>
          <Composer
            name={props.name}
            runningTurnId={firstOpenTurn(conversation)}
            onSent={() => setSentCount((count) => count + 1)}
          />
        </div>
        <dialog ref={confirmation} aria-labelledby="reset-title">
          <h2 id="reset-title">Reset this session?</h2>
          <p>Its messages and files are erased for everyone, and a running reply is stopped.</p>
          <div class="actions">
            <button type="button" onClick={() => confirmation.current?.close()}>
              Keep it
            </button>
            <button type="button" class="primary" onClick={reset}>
              Erase
            </button>
          </div>
        </dialog>
      </main>
    </SessionContext.Provider>
  );
}

/** `openTurns` is in no order, and the turn that runs is the earliest. */
function firstOpenTurn(conversation: Conversation | undefined): string | undefined {
  for (const message of conversation?.messages.values() ?? []) {
    if (message.type === "bot" && message.isTyping) return message.turnId;
  }
}
