/** What every part of an open session may use. */

import type { Client } from "golemd/browser";
import { createContext } from "preact";
import { useContext } from "preact/hooks";

export interface OpenSession {
  client: Client;
  sessionKey: string;
  /** Does something that the user asked for, and shows why if it fails. */
  attempt(action: () => Promise<unknown>): Promise<void>;
}

export const SessionContext = createContext<OpenSession | undefined>(undefined);

export function useSession(): OpenSession {
  return useContext(SessionContext) as OpenSession;
}

/** For a control that is about to vanish, and would take the keyboard's place with it. */
export function focusComposer(): void {
  // On a touch screen this would bring up the keyboard.
  if (matchMedia("(hover: hover)").matches) document.getElementById("message")?.focus();
}
