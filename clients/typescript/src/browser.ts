/** The entry point for a web page: everything in "golemd", and a client that uses `fetch`. */

import { createConnectTransport, createGrpcWebTransport } from "@connectrpc/connect-web";
import type { Uploader } from "./blobs.js";
import { Client, type ClientOptions } from "./client.js";
import { AssistantService, type UploadBlobResponse } from "./pb.js";

export * from "./index.js";

export interface BrowserClientOptions extends ClientOptions {
  /** "connect" by default. gRPC-Web also passes through a proxy such as Envoy. */
  protocol?: "connect" | "grpc-web";
}

/** Makes a client for the URL that `golemd serve --web` prints, or for a path of this site. */
export function connect(url = "/", options: BrowserClientOptions = {}): Client {
  if (!/^(https?:\/\/|\.{0,2}\/)/i.test(url)) {
    throw new TypeError(`the address is a URL like "http://127.0.0.1:3000", not "${url}"`);
  }
  const create = options.protocol === "grpc-web" ? createGrpcWebTransport : createConnectTransport;
  const transport = create({ baseUrl: url, useBinaryFormat: true });
  return new Client(transport, { uploader: uploadAtOnce, ...options });
}

/**
 * `fetch` cannot stream a request. But a stream of one piece is on the wire the same as the
 * request of a call that streams its response, so the upload is made as one of those.
 */
const uploadAtOnce: Uploader = async (upload, connection, call) => {
  const uploadBlob = {
    ...AssistantService.method.uploadBlob,
    methodKind: "server_streaming" as const,
  };
  const service = { ...AssistantService, methods: [uploadBlob], method: { uploadBlob } };
  let last: UploadBlobResponse | undefined;
  for await (const response of connection.stub(service).uploadBlob(upload, call)) last = response;
  if (!last) throw new Error("the upload had no response");
  return last;
};
