/** The assistant and its sessions. On a narrow screen it is a drawer. */

import { type Client, newRequestId, pb } from "golemd/browser";
import { useEffect, useRef, useState } from "preact/hooks";
import { Icon } from "./icons.js";
import { linkTo } from "./links.js";
import { describe } from "./problems.js";
import { pause, whileVisible } from "./waiting.js";

const PAGE_SIZE = 100;
const POLL_MS = 2000;
const STATES: Partial<Record<pb.SessionState, string>> = {
  [pb.SessionState.RUNNING]: "replying",
  [pb.SessionState.WAITING]: "waiting",
};

export function Sidebar(props: {
  client: Client;
  assistant: pb.GetAssistantResponse;
  current: string;
  onSignOut: (() => void) | undefined;
}) {
  const { assistant, current } = props;
  const drawer = useRef<HTMLElement>(null);
  const [prefix, setPrefix] = useState("");
  const { sessions, hasMore, problem } = useSessions(props.client, prefix);
  const isListed = prefix || sessions.some(({ sessionKey }) => sessionKey === current);
  const hide = () => drawer.current?.togglePopover(false);

  function startSession() {
    hide();
    location.hash = linkTo(`chat-${newRequestId().slice(0, 8)}`);
  }

  const row = (key: string, session?: pb.Session) => (
    <li key={key}>
      <a href={linkTo(key)} aria-current={key === current ? "page" : undefined} onClick={hide}>
        <bdi>{session?.title || key}</bdi>
        <small class={session && STATES[session.state]}>
          {session ? (STATES[session.state] ?? lastUsed(session)) : ""}
        </small>
      </a>
    </li>
  );

  return (
    <nav id="sessions" class="sidebar" aria-label="Sessions" popover="auto" ref={drawer}>
      <div class="assistant">
        <img src="icon.svg" alt="" width="30" height="30" />
        <div>
          <strong>{assistant.name}</strong>
          <small>{[assistant.engine, assistant.model].filter(Boolean).join(" · ")}</small>
        </div>
      </div>
      <button type="button" onClick={startSession}>
        <Icon name="plus" /> New session
      </button>
      <input
        type="search"
        aria-label="Find sessions by the start of their key"
        placeholder="Find by key"
        value={prefix}
        onInput={(event) => setPrefix(event.currentTarget.value)}
      />
      <ul>
        {!isListed && row(current)}
        {sessions.map((session) => row(session.sessionKey, session))}
      </ul>
      {hasMore && <p class="faint">These are the latest. Find an older one by its key.</p>}
      {prefix && sessions.length === 0 && <p class="faint">{problem ?? "No key begins so."}</p>}
      <footer>
        <a href="licenses.txt">golemd {assistant.version} · licences</a>
        {props.onSignOut && (
          <button type="button" class="quiet" onClick={props.onSignOut}>
            Sign out
          </button>
        )}
      </footer>
    </nav>
  );
}

function useSessions(client: Client, keyPrefix: string) {
  type Listed = { sessions: pb.Session[]; hasMore?: boolean; problem?: string };
  const [listed, setListed] = useState<Listed>({ sessions: [] });

  useEffect(
    () =>
      whileVisible(async (signal) => {
        while (!signal.aborted) {
          const update = await client
            .listSessions({ keyPrefix, pageSize: PAGE_SIZE, newestFirst: true })
            .then(({ sessions, nextPageToken }) => () => ({ sessions, hasMore: !!nextPageToken }))
            .catch((error) => (last: Listed) => ({
              sessions: keyPrefix ? [] : last.sessions,
              problem: describe(error),
            }));
          if (!signal.aborted) setListed(update);
          await pause(POLL_MS, signal);
        }
      }),
    [client, keyPrefix],
  );

  return listed;
}

function lastUsed({ updateTime }: pb.Session): string {
  const time = new Date(Number(updateTime?.seconds ?? 0) * 1000);
  return time.toDateString() === new Date().toDateString()
    ? time.toLocaleTimeString([], { timeStyle: "short" })
    : time.toLocaleDateString([], { month: "short", day: "numeric" });
}
