/** How long to wait between tries. */

const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 2000;

/** Doubling delays with jitter, so that a restarted server is not rushed. */
export class Backoff {
  #delay = FIRST_DELAY_MS;
  #failingSince: number | undefined;

  /** Notes a success. */
  reset(): void {
    this.#delay = FIRST_DELAY_MS;
    this.#failingSince = undefined;
  }

  /** Waits for the next try. False once tries have failed for `patienceMs`. */
  async wait(patienceMs: number, signal: AbortSignal): Promise<boolean> {
    const now = performance.now();
    this.#failingSince ??= now;
    const left = this.#failingSince + patienceMs - now;
    if (left <= 0) return false;
    await sleep(Math.min(left, this.#delay * (0.5 + Math.random() / 2)), signal);
    this.#delay = Math.min(this.#delay * 2, LONGEST_DELAY_MS);
    return true;
  }
}

/** Rejects with the signal's reason as soon as it aborts. */
export async function sleep(ms: number, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  if (ms <= 0) return;
  await new Promise<void>((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal.addEventListener("abort", wake);
  });
  signal.throwIfAborted();
}
