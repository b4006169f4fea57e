/** The open session is in the URL, so that it outlasts a reload and can be shared. */

export function linkTo(sessionKey: string): string {
  return `#${new URLSearchParams({ session: sessionKey })}`;
}

export function keyInUrl(): string {
  return new URLSearchParams(location.hash.slice(1)).get("session") || "default";
}
