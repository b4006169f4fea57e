/** The errors that the client throws. */

import { create } from "@bufbuild/protobuf";
import { Code, ConnectError } from "@connectrpc/connect";
import { type ErrorInfo, ErrorInfoSchema } from "./gen/google/rpc/error_info_pb.js";
import * as pb from "./pb.js";

// What Connect or a proxy may report for a connection that broke. A cut in the middle of a
// message is InvalidArgument; golemd's own refusals differ by having an ErrorInfo.
const BROKEN = new Set([
  Code.Unavailable,
  Code.Aborted,
  Code.Canceled,
  Code.DeadlineExceeded,
  Code.Internal,
  Code.InvalidArgument,
  Code.Unknown,
]);

/**
 * A call was refused, or the server could not be reached.
 *
 * A turn that fails is no such error: it ends with `error` and `completion` events.
 */
export class CallError extends Error {
  override name = "CallError";
  /** An `ErrorReason` without its prefix, such as "TOO_LARGE". Empty unless golemd refused. */
  readonly reason: string;
  readonly metadata: Readonly<Record<string, string>>;

  constructor(
    readonly status: Code,
    message: string,
    readonly info?: ErrorInfo,
    options?: ErrorOptions,
  ) {
    super(message, options);
    this.reason = info?.reason ?? "";
    this.metadata = info?.metadata ?? {};
  }

  /** Converts what a bare stub threw. */
  static from(thrown: unknown): CallError {
    if (thrown instanceof CallError) return thrown;
    const error = ConnectError.from(thrown);
    const [info] = error.findDetails(ErrorInfoSchema);
    let status = info === undefined && BROKEN.has(error.code) ? Code.Unavailable : error.code;
    // Connect reports a request that it cannot encode as Internal, but no retry would help.
    if (error.rawMessage.startsWith("serialize ")) status = Code.InvalidArgument;
    return new CallError(status, error.rawMessage || Code[error.code], info, { cause: thrown });
  }

  /** Whether the same call may succeed later. */
  get transient(): boolean {
    return this.status === Code.Unavailable || this.reason === "TOO_MANY_CALLS";
  }
}

/** The client or channel was closed. */
export class ClosedError extends CallError {
  override name = "ClosedError";

  constructor(what: string) {
    super(Code.Canceled, `the ${what} is closed`);
  }
}

/** A turn that `ask` waited for was refused, failed or was aborted. */
export class TurnError extends Error {
  override name = "TurnError";

  constructor(
    readonly completion: pb.Completion,
    readonly error?: pb.Error,
  ) {
    const ending = `the turn ended ${pb.CompletionStatus[completion.status]}`;
    super(error ? `${ending}: ${error.message}` : ending);
  }
}

/** The error that the server would give, for a call that need not be sent. */
export function tooLarge(field: string, limit: number): CallError {
  const metadata = { field, limit: String(limit) };
  const info = create(ErrorInfoSchema, { domain: "golemd", reason: "TOO_LARGE", metadata });
  const message = `${field} is over its limit of ${limit.toLocaleString("en")} bytes`;
  return new CallError(Code.InvalidArgument, message, info);
}
