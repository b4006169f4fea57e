/** Uploads and downloads. */

import type { Connection } from "./connection.js";
import { tooLarge } from "./errors.js";
import type * as pb from "./pb.js";

const BLOB_BYTES = 32 * 1024 * 1024;
const PIECE_BYTES = 1024 * 1024;

export interface Upload {
  sessionKey: string;
  name: string;
  mediaType: string;
  data: Uint8Array;
}

/** One try of an upload. A browser has no client streaming, so it needs one of its own. */
export type Uploader = (
  upload: Upload,
  connection: Connection,
  call: { signal: AbortSignal },
) => Promise<pb.UploadBlobResponse>;

export interface UploadOptions {
  /** A name to show. By default a `File`'s own. */
  name?: string;
  /** By default a `Blob`'s own type, or else the server's guess from the name. */
  mediaType?: string;
  signal?: AbortSignal;
}

export const streamUpload: Uploader = ({ data, ...head }, connection, call) => {
  async function* pieces() {
    yield { ...head, data: data.subarray(0, PIECE_BYTES) };
    for (let start = PIECE_BYTES; start < data.length; start += PIECE_BYTES) {
      yield { data: data.subarray(start, start + PIECE_BYTES) };
    }
  }
  return connection.assistant.uploadBlob(pieces(), call);
};

/** Checks the size before it reads, so a huge file is refused quickly. */
export async function readUpload(
  file: Blob | Uint8Array,
  sessionKey: string,
  { name, mediaType }: UploadOptions,
): Promise<Upload> {
  const isBytes = file instanceof Uint8Array;
  if ((isBytes ? file.length : file.size) > BLOB_BYTES) throw tooLarge("the file", BLOB_BYTES);
  return {
    sessionKey,
    name: name ?? (file instanceof File ? file.name : ""),
    mediaType: mediaType ?? (isBytes ? "" : file.type),
    data: isBytes ? file : new Uint8Array(await file.arrayBuffer()),
  };
}

export function download(
  connection: Connection,
  blobId: string,
  sessionKey: string,
  signal?: AbortSignal,
): Promise<File> {
  return connection.call(async ({ signal }) => {
    const responses = connection.read(
      (call) => connection.assistant.downloadBlob({ sessionKey, blobId }, call),
      signal,
    );
    const pieces: Uint8Array<ArrayBuffer>[] = [];
    let blob: pb.Blob | undefined;
    for await (const response of responses) {
      blob ??= response.blob;
      pieces.push(response.data as Uint8Array<ArrayBuffer>);
    }
    return new File(pieces, blob?.name ?? "", { type: blob?.mediaType ?? "" });
  }, signal);
}
