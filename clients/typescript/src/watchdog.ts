/** Notices a stream that has gone silent. */

const TICKS = 10;

/** Counts ticks, which costs far less than a timer for each response. */
export class Watchdog {
  #ticker: ReturnType<typeof setInterval> | undefined;
  #waiting = false;
  #silentTicks = 0;

  constructor(
    private readonly silenceMs: number,
    private readonly onSilence: () => void,
  ) {}

  /** Silence counts only from here: the time that a reader spends is not the server's. */
  wait(): void {
    this.#waiting = true;
    this.#silentTicks = 0;
    this.#ticker ??= setInterval(() => this.#tick(), this.silenceMs / TICKS);
  }

  heard(): void {
    this.#waiting = false;
  }

  stop(): void {
    clearInterval(this.#ticker);
    this.#ticker = undefined;
  }

  #tick(): void {
    // Stopping when idle keeps an abandoned stream from holding the process open.
    if (!this.#waiting) this.stop();
    else if (++this.#silentTicks > TICKS) this.onSilence();
  }
}
