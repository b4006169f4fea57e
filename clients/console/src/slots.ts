/**
 * Shares connections among tabs.
 *
 * A browser opens six HTTP/1.1 connections to a host, for all of its tabs together, and a stream
 * holds one. So that some stay free for other calls, a tab streams only while it holds one of
 * four locks. With more tabs than that in sight, they take turns, and each catches up in its turn.
 */

const SLOTS = ["stream-1", "stream-2", "stream-3", "stream-4"];

/** Waits for a slot and holds it while `work` runs. `work` should end once the slot is wanted. */
export async function withSlot(
  signal: AbortSignal,
  work: (isWanted: () => Promise<boolean>) => Promise<void>,
): Promise<void> {
  const { locks } = navigator;
  // Plain HTTP has no locks, except on this machine.
  if (!locks) return work(async () => false);
  const { held = [], pending = [] } = await locks.query();
  const claims = (slot: string) => [...held, ...pending].filter(({ name }) => name === slot).length;
  const slot = SLOTS.reduce((best, next) => (claims(next) < claims(best) ? next : best));
  const isWanted = async () => (await locks.query()).pending?.some(({ name }) => name === slot);
  await locks.request(slot, { signal }, () => work(async () => (await isWanted()) ?? false));
}
