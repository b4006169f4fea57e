/** Lifetimes of calls: each ends with its own signal, or with its owner. */

export class Scopes {
  // A set and not one shared signal, as Node warns of a signal with over ten listeners.
  readonly #open = new Set<AbortController>();
  #closed: Error | undefined;

  /** A controller that follows `parent` and `close`. Abort it when done, which releases it. */
  open(parent?: AbortSignal): AbortController {
    if (this.#closed) throw this.#closed;
    parent?.throwIfAborted();
    const scope = new AbortController();
    const follow = () => scope.abort(parent?.reason);
    this.#open.add(scope);
    parent?.addEventListener("abort", follow);
    scope.signal.addEventListener("abort", () => {
      this.#open.delete(scope);
      parent?.removeEventListener("abort", follow);
    });
    return scope;
  }

  /** Aborts every scope with this reason, and refuses new ones with it. */
  close(reason: Error): void {
    this.#closed ??= reason;
    for (const scope of this.#open) scope.abort(reason);
  }
}
