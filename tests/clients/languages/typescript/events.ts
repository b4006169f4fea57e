// Takes an address and a ChatRequest as JSON, and prints the chat's events: see test_chat.py.

import { fromJsonString, toJsonString } from "@bufbuild/protobuf";
import { CallError, Code, connect, pb, type Tool } from "golemd/node";

const { CONNECT_MS, SILENCE_MS, LEAVE, CA } = process.env;
const client = connect(process.argv[2], {
  tls: CA ? { ca: CA } : false,
  ...(CONNECT_MS && { connectTimeoutMs: Number(CONNECT_MS) }),
  ...(SILENCE_MS && { silenceMs: Number(SILENCE_MS), retryForMs: 1000 }),
});

let count = 0;
let onStop: (word: string) => void;
const stopped = new Promise((resolve) => {
  onStop = resolve;
});
const tools: Tool[] = [
  { name: "add", schema: { type: "object" }, run: ({ a, b }) => Number(a) + Number(b) },
  { name: "count", run: () => ++count },
  { name: "measure", run: ({ text }) => String(text).length },
  { name: "flood", run: () => "x".repeat(40 << 20) },
  { name: "fail", run: () => Promise.reject(new Error("out of order")) },
  {
    name: "wait",
    run: (_, { signal }) => {
      const alive = setInterval(() => {}, 1000);
      signal.addEventListener("abort", () => onStop("yes"));
      return stopped.finally(() => clearInterval(alive));
    },
  },
  { name: "stopped", run: () => stopped },
];

const { message, ...request } = fromJsonString(pb.ChatRequestSchema, process.argv[3]);
try {
  const approve = ({ name }: pb.ToolCall) => name === "read" || "not today";
  for await (const event of client.chat(message, { ...request, tools, approve })) {
    console.log(toJsonString(pb.StreamEventSchema, event));
    if (LEAVE && event.event.case === "text") break;
  }
} catch (error) {
  if (!(error instanceof CallError)) throw error;
  console.log(JSON.stringify({ failure: { status: Code[error.status], reason: error.reason } }));
}
if (LEAVE) setInterval(() => {}, 1000);
else client.close();
