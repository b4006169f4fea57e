/** Reads errors, and puts them into words. */

import { CallError, Code } from "golemd/browser";

export function hasStatus(error: unknown, ...statuses: Code[]): error is CallError {
  return error instanceof CallError && statuses.includes(error.status);
}

export function describe(error: unknown): string {
  if (hasStatus(error, Code.Unavailable) && !error.reason) return "The server cannot be reached.";
  return sentence(error instanceof Error ? error.message : String(error));
}

export function sentence(text: string): string {
  // A message may begin with a field's name, which keeps its case.
  const begun = text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
  return /[.!?]$/.test(begun) ? begun : `${begun}.`;
}
