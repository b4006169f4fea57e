/** Asks for a token, or says why the server could not be asked. */

import { useEffect, useRef } from "preact/hooks";

export function SignIn(props: {
  needsToken: boolean;
  problem: string;
  onSubmit: (token?: string) => void;
}) {
  const field = useRef<HTMLInputElement>(null);
  useEffect(() => field.current?.focus(), []);

  function submit(event: Event) {
    event.preventDefault();
    props.onSubmit(field.current?.value.trim());
  }

  return (
    <main class="sign-in">
      <form onSubmit={submit}>
        <img src="icon.svg" alt="" width="44" height="44" />
        <h1>{props.needsToken ? "Sign in" : "Not connected"}</h1>
        {props.needsToken && (
          <>
            <p class="faint">This assistant needs a token. It is kept until you close the tab.</p>
            <label for="token">Token</label>
            <input
              id="token"
              ref={field}
              type="password"
              autocomplete="off"
              pattern="\s*[!-~]+\s*"
              title="ASCII with no spaces"
              required
            />
          </>
        )}
        <p class="problem" role="alert">
          {props.problem}
        </p>
        <button type="submit" class="primary">
          {props.needsToken ? "Sign in" : "Try again"}
        </button>
      </form>
    </main>
  );
}
