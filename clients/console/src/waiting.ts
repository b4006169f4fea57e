/** Waits that end early, and quietly, when their signal aborts. */

export function pause(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", wake);
  });
}

/** Runs `work` each time that the tab is shown, and aborts it when the tab is hidden. */
export function whileVisible(work: (signal: AbortSignal) => unknown): () => void {
  let running: AbortController | undefined;
  const update = () => {
    running?.abort();
    running = new AbortController();
    if (!document.hidden) work(running.signal);
  };
  update();
  document.addEventListener("visibilitychange", update);
  return () => {
    document.removeEventListener("visibilitychange", update);
    running?.abort();
  };
}
