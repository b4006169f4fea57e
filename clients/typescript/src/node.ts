/** The entry point for Node: everything in "golemd", and a client that speaks gRPC. */

import type { Http2Session, SecureClientSessionOptions } from "node:http2";
import { connect as connectSocket } from "node:net";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { Client, type ClientOptions } from "./client.js";

export * from "./index.js";

export interface NodeClientOptions extends ClientOptions {
  /** True for the usual roots, or Node's TLS options, such as `ca`, `cert` and `key`. */
  tls?: boolean | SecureClientSessionOptions;
}

// Pings close a dead connection before the silence limit, so the next try gets a new one.
const PINGS = { pingIntervalMs: 20_000, pingTimeoutMs: 10_000 };
// The server takes no larger message. One that it refuses stays in Node's buffers for good.
const WRITE_MAX_BYTES = 34 * 1024 * 1024;
// Node counts unsent data against this, and at its default of 10 a few uploads break every call.
const SESSION_MEMORY_MB = 1024;

class Sessions extends Http2SessionManager {
  #latest: Http2Session | undefined;

  override async request(...values: Parameters<Http2SessionManager["request"]>) {
    const stream = await super.request(...values);
    this.#latest = stream.session;
    return stream;
  }

  /** `abort` alone says goodbye with an error code, which the server would log. */
  close(): void {
    this.#latest?.destroy();
    this.abort();
  }
}

/** Makes a client for "HOST:PORT" or "unix:/path". It connects on first use. */
export function connect(address = "127.0.0.1:50051", options: NodeClientOptions = {}): Client {
  if (/^https?:\/\//i.test(address)) {
    throw new TypeError(`the address is HOST:PORT, not a URL like "${address}": see \`tls\``);
  }
  const { tls } = options;
  const path = /^unix:(?:\/\/)?(.+)/s.exec(address)?.[1];
  if (path && tls) throw new TypeError("a Unix socket takes no `tls`");
  const baseUrl = `${tls ? "https" : "http"}://${path ? "localhost" : address}`;
  const sessionManager = new Sessions(baseUrl, PINGS, {
    maxSessionMemory: SESSION_MEMORY_MB,
    ...(typeof tls === "object" && tls),
    ...(path && { createConnection: () => connectSocket(path) }),
  });
  const transport = createGrpcTransport({
    baseUrl,
    sessionManager,
    writeMaxBytes: WRITE_MAX_BYTES,
  });
  return new Client({ ...transport, close: () => sessionManager.close() }, options);
}
