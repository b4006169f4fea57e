/** The entry point for Node: everything in "golemd", and a client that speaks gRPC. */

import type { SecureClientSessionOptions } from "node:http2";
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

/** Makes a client for "HOST:PORT" or "unix:/path". It connects on first use. */
export function connect(address = "127.0.0.1:50051", options: NodeClientOptions = {}): Client {
  if (/^https?:\/\//i.test(address)) {
    throw new TypeError(`the address is HOST:PORT, not a URL like "${address}": see \`tls\``);
  }
  const { tls } = options;
  const path = /^unix:(?:\/\/)?(.+)/s.exec(address)?.[1];
  if (path && tls) throw new TypeError("a Unix socket takes no `tls`");
  const baseUrl = `${tls ? "https" : "http"}://${path ? "localhost" : address}`;
  const sessionManager = new Http2SessionManager(baseUrl, PINGS, {
    ...(typeof tls === "object" && tls),
    ...(path && { createConnection: () => connectSocket(path) }),
  });
  const transport = createGrpcTransport({ baseUrl, sessionManager });
  return new Client({ ...transport, close: () => sessionManager.abort() }, options);
}
