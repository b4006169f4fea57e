/** Events that arrive together are read in one task, during which a page cannot respond. */

const EVENTS_PER_TASK = 200;

export class Breaks {
  #events = 0;

  /** Counts an event. True if it is time to `take` a break. */
  isDue(): boolean {
    return ++this.#events % EVENTS_PER_TASK === 0;
  }

  /** Lets other tasks run. It sets no timer, which a hidden tab would hold back. */
  take(): Promise<void> {
    const { port1, port2 } = new MessageChannel();
    return new Promise((resolve) => {
      port1.addEventListener("message", () => {
        port1.close();
        resolve();
      });
      port1.start();
      port2.postMessage(null);
    });
  }
}
