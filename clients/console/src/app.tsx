/** Signs in, and then lays out the list of sessions beside the open one. */

import { type Client, Code, connect, type pb } from "golemd/browser";
import { useEffect, useState } from "preact/hooks";
import { keyInUrl } from "./links.js";
import { describe, hasStatus } from "./problems.js";
import { Session } from "./session.js";
import { Sidebar } from "./sidebar.js";
import { SignIn } from "./sign-in.js";

// Short, so that an outage shows at once. The open session keeps trying all the same.
const RETRY_MS = 3000;

type Access =
  | { state: "checking" }
  | { state: "refused"; needsToken: boolean; problem: string }
  | { state: "granted"; client: Client; assistant: pb.GetAssistantResponse };

export function App() {
  // An object, so that giving the same token again tries again.
  const [given, give] = useState({ token: sessionStorage.getItem("token") ?? "" });
  const [access, setAccess] = useState<Access>({ state: "checking" });

  function refuse(error: unknown) {
    const needsToken = hasStatus(error, Code.Unauthenticated, Code.PermissionDenied);
    if (needsToken) sessionStorage.removeItem("token");
    const isExpected = !given.token && hasStatus(error, Code.Unauthenticated);
    setAccess({ state: "refused", needsToken, problem: isExpected ? "" : describe(error) });
  }

  useEffect(() => {
    const client = connect("./", { apiKey: given.token, retryForMs: RETRY_MS });
    client.getAssistant().then(
      (assistant) => {
        sessionStorage.setItem("token", given.token);
        setAccess({ state: "granted", client, assistant });
      },
      (error) => hasStatus(error, Code.Canceled) || refuse(error),
    );
    return () => client.close();
  }, [given]);

  function signOut() {
    sessionStorage.clear();
    location.reload();
  }

  if (access.state === "checking") return null;
  if (access.state === "granted") {
    return <Console {...access} onRefused={refuse} onSignOut={given.token ? signOut : undefined} />;
  }
  return <SignIn {...access} onSubmit={(token = given.token) => give({ token })} />;
}

function Console(props: {
  client: Client;
  assistant: pb.GetAssistantResponse;
  onRefused: (error: unknown) => void;
  onSignOut: (() => void) | undefined;
}) {
  const { client, assistant, onRefused } = props;
  const [sessionKey, setSessionKey] = useState(keyInUrl);

  useEffect(() => {
    const follow = () => setSessionKey(keyInUrl());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);

  useEffect(() => {
    document.title = `${sessionKey} · ${assistant.name}`;
  }, [sessionKey, assistant]);

  return (
    <div class="console">
      <Sidebar {...props} current={sessionKey} />
      <Session key={sessionKey} {...{ client, sessionKey, onRefused }} name={assistant.name} />
    </div>
  );
}
