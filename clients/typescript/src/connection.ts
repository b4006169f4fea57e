/** A transport to golemd, and how calls on it are made and tried again. */

import type { DescService } from "@bufbuild/protobuf";
import { Code, createClient, type Client as Stub, type Transport } from "@connectrpc/connect";
import { Backoff } from "./backoff.js";
import { CallError, ClosedError } from "./errors.js";
import { AssistantService, ReplyService } from "./pb.js";
import { Scopes } from "./scopes.js";
import { Watchdog } from "./watchdog.js";

/** Any Connect transport. If it has `close`, the client calls that when it closes. */
export type ClosableTransport = Transport & { close?(): void };

export interface ConnectionOptions {
  /** Sent as `authorization: Bearer`. */
  apiKey?: string | undefined;
  /** More headers for every call. */
  metadata?: Record<string, string>;
  /** For how long to try a server that has never answered. 5 seconds by default. */
  connectTimeoutMs?: number;
  /** For how long to try once it has. 60 seconds by default. */
  retryForMs?: number;
  /** A stream that is silent for this long was dropped. 45 seconds is three missed heartbeats. */
  silenceMs?: number;
  /** Logs tries and events, without their text: to the console, or to your function. */
  debug?: boolean | ((line: string) => void);
}

/** One try of a call. It passes its argument on to a stub's method. */
export type Attempt<T> = (call: { signal: AbortSignal }) => T;

export class Connection {
  /** The bare stubs, which send the headers and try nothing again. */
  readonly assistant: Stub<typeof AssistantService>;
  readonly replies: Stub<typeof ReplyService>;
  readonly scopes = new Scopes();
  readonly log: ((line: string) => void) | undefined;
  readonly #transport: ClosableTransport;
  readonly #headers: Headers;
  readonly #retryForMs: number;
  readonly #silenceMs: number;
  #patienceMs: number;

  constructor(transport: ClosableTransport, options: ConnectionOptions) {
    const { debug, connectTimeoutMs = 5000, retryForMs = 60_000, silenceMs = 45_000 } = options;
    this.#transport = transport;
    this.#headers = headersOf(options);
    this.#retryForMs = retryForMs;
    this.#silenceMs = silenceMs;
    this.#patienceMs = Math.min(connectTimeoutMs, retryForMs);
    this.log = debug === true ? (line) => console.warn(`golemd: ${line}`) : debug || undefined;
    this.assistant = this.stub(AssistantService);
    this.replies = this.stub(ReplyService);
  }

  /** A stub of any service, which sends this connection's headers. */
  stub<S extends DescService>(service: S): Stub<S> {
    const transport = this.#transport;
    const withOurs = (own: ConstructorParameters<typeof Headers>[0]) => {
      const headers = new Headers(this.#headers);
      for (const [name, value] of new Headers(own)) headers.set(name, value);
      return headers;
    };
    return createClient(service, {
      unary: (method, signal, timeoutMs, own, ...rest) =>
        transport.unary(method, signal, timeoutMs, withOurs(own), ...rest),
      stream: (method, signal, timeoutMs, own, ...rest) =>
        transport.stream(method, signal, timeoutMs, withOurs(own), ...rest),
    });
  }

  close(): void {
    this.scopes.close(new ClosedError("client"));
    this.#transport.close?.();
  }

  /** Makes a call that is safe to repeat. */
  async call<T>(attempt: Attempt<Promise<T>>, signal?: AbortSignal): Promise<T> {
    const scope = this.scopes.open(signal);
    const backoff = new Backoff();
    try {
      for (;;) {
        try {
          return await this.callOnce(attempt, scope.signal);
        } catch (error) {
          await this.waitOrThrow(error, backoff, scope.signal);
        }
      }
    } finally {
      scope.abort();
    }
  }

  /** Makes a call that must not be repeated. */
  async callOnce<T>(attempt: Attempt<Promise<T>>, signal?: AbortSignal): Promise<T> {
    const scope = this.scopes.open(signal);
    try {
      const response = await attempt({ signal: scope.signal });
      this.#patienceMs = this.#retryForMs;
      return response;
    } catch (error) {
      return fail(scope, error);
    } finally {
      scope.abort();
    }
  }

  /** Waits for the next try, or throws the error if there is to be none. */
  async waitOrThrow(error: unknown, backoff: Backoff, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (!(error instanceof CallError)) throw error;
    this.log?.(`a call ended with ${Code[error.status]}`);
    if (!error.transient || !(await backoff.wait(this.#patienceMs, signal))) throw error;
  }

  /** A call's responses. Leaving the loop cancels the call, and long silence is an error. */
  read<T>(attempt: Attempt<AsyncIterable<T>>, signal?: AbortSignal): AsyncIterable<T> {
    const scope = this.scopes.open(signal);
    const watchdog = new Watchdog(this.#silenceMs, () =>
      scope.abort(new CallError(Code.Unavailable, "the call went silent")),
    );
    scope.signal.addEventListener("abort", () => watchdog.stop());
    const responses = attempt({ signal: scope.signal })[Symbol.asyncIterator]();
    const heard = (result: IteratorResult<T>) => {
      watchdog.heard();
      this.#patienceMs = this.#retryForMs;
      if (result.done) scope.abort();
      return result;
    };
    const failed = (error: unknown) => fail(scope, error);
    // Not a generator, whose promises would be much of the cost of each event.
    const iterator: AsyncIterator<T> = {
      next() {
        scope.signal.throwIfAborted();
        watchdog.wait();
        return responses.next().then(heard, failed);
      },
      async return() {
        scope.abort();
        return { done: true, value: undefined };
      },
    };
    return { [Symbol.asyncIterator]: () => iterator };
  }
}

/** Ends a failed call. Connect reports every abort as Canceled, so an earlier reason wins. */
function fail(scope: AbortController, error: unknown): never {
  scope.abort(CallError.from(error));
  throw scope.signal.reason;
}

function headersOf({ apiKey, metadata = {} }: ConnectionOptions): Headers {
  const given = apiKey ? { authorization: `Bearer ${apiKey.trim()}`, ...metadata } : metadata;
  const headers = new Headers();
  for (const [name, value] of Object.entries(given)) {
    // Checked here because the error of Headers would quote the secret.
    if (!/^[ -~]*$/.test(value)) {
      throw new TypeError(`the value of the ${name} header must be printable ASCII`);
    }
    headers.set(name, value);
  }
  return headers;
}
