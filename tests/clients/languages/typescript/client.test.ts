// The server plays the script that a message names: see test_typescript.py.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { type TestContext, test } from "node:test";
import { createRouterTransport } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import {
  CallError,
  Client,
  ClosedError,
  Code,
  connect,
  EventGroup,
  type NodeClientOptions,
  pb,
  TurnError,
} from "golemd/node";

function open(t: TestContext, options: NodeClientOptions = {}) {
  const client = connect(process.env.ADDRESS, options);
  t.after(() => client.close());
  return { client, sessionKey: t.name };
}

async function all(events: AsyncIterable<pb.StreamEvent>): Promise<pb.StreamEvent[]> {
  const seen = [];
  for await (const event of events) seen.push(event);
  return seen;
}

test("listeners hear their kind or group until they are removed", async (t) => {
  const heard: string[] = [];
  const note = (name: string) => (event: pb.StreamEvent) =>
    heard.push(`${name} ${event.event.case}`);
  const { client, sessionKey } = open(t, {
    onRunInit: note("init"),
    onMessage: note("message"),
    onToolCall: note("tool"),
    onProcess: note("process"),
    onRunDone: note("done"),
    onRunError: note("error"),
  });
  client.on("text", ({ event }) => heard.push(event.value.content));
  client.on(EventGroup.Message, note("removed"))();

  await client.ask("steps", { sessionKey });
  assert.deepEqual(heard.splice(0), [
    ...["init accepted", "message started", "process process", "process process"],
    ...["tool toolCall", "tool toolResult", "message text", "done"],
    ...["message completion", "done completion"],
  ]);
  await all(client.chat("fail", { sessionKey }));
  assert.ok(heard.includes("error error"));
  assert.throws(() => client.on("tool_call" as "text", () => {}), /not one of .*toolCall/);
});

test("a listener that throws is reported and the turn goes on", async (t) => {
  const reported = t.mock.method(console, "error", () => {});
  const { client, sessionKey } = open(t, { onRunInit: () => Promise.reject(new Error("late")) });
  client.on("text", () => assert.fail("at once"));

  assert.equal(await client.ask("echo", { sessionKey }), "echo");
  assert.equal(reported.mock.callCount(), 2);
});

test("a call's callbacks come in order, however it ends", async (t) => {
  const { client, sessionKey } = open(t);
  const calls: unknown[] = [];
  const callbacks = {
    onStart: () => calls.push("start"),
    onEvent: ({ event }: pb.StreamEvent) => calls.push(event.case),
    onError: (error: unknown) => calls.push(error instanceof CallError && error.reason),
    onEnd: () => calls.push("end"),
  };

  for await (const _ of client.chat("echo", { sessionKey, ...callbacks })) break;
  await assert.rejects(client.ask(" ", { sessionKey, ...callbacks }), {
    status: Code.InvalidArgument,
    metadata: { field: "message" },
  });
  assert.deepEqual(calls, ["start", "accepted", "end", "start", "INVALID_FIELD", "end"]);
});

test("a payload may be a function, and the transform has the last word", async (t) => {
  const { client, sessionKey } = open(t, {
    transform: (request) => ({ ...request, message: `${request.message}!`, requestId: "" }),
  });

  await client.ask("hi", { sessionKey, payload: () => ({ page: 1 }), userId: "ada" });
  const [sent] = (await client.history(sessionKey)).messages;
  assert.deepEqual([sent.body, sent.payloadJson, sent.senderId], ["hi!", '{"page":1}', "ada"]);
  assert.match(sent.requestId, /^[0-9a-f]{32}$/);
});

test("half of a surrogate pair is sent as a replacement character", async (t) => {
  const { client, sessionKey } = open(t);
  assert.equal(await client.ask("a\ud83d\0", { sessionKey }), "a\ufffd\0");
});

test("paced text comes a word at a time, and each piece is a true cursor", async (t) => {
  const { client, sessionKey } = open(t);
  const texts = (events: pb.StreamEvent[]) =>
    events.flatMap(({ event }) => (event.case === "text" ? [event.value.content] : []));

  const events = await all(client.chat(`héllo ${"😀".repeat(13)} x`, { sessionKey, paceMs: 1 }));
  assert.deepEqual(texts(events), ["héllo", ` ${"😀".repeat(12)}`, "😀", " x"]);
  const { turnId, sequence } = events[3];
  const rest = await all(client.watch(sessionKey, { turnId, afterSequence: sequence }));
  assert.equal(texts(rest).join(""), "😀 x");
  const afterSequence = events.at(-1)?.sequence;
  assert.deepEqual(await all(client.watch(sessionKey, { turnId, afterSequence })), []);
});

test("ask throws for a turn that fails", async (t) => {
  const { client, sessionKey } = open(t);
  await assert.rejects(
    client.ask("fail", { sessionKey }),
    (error) => error instanceof TurnError && error.completion.text === "partial" && !!error.error,
  );
});

test("a signal ends a chat with its reason, and the turn goes on", async (t) => {
  const { client, sessionKey } = open(t);
  const stop = new AbortController();
  client.on("text", () => setImmediate(() => stop.abort(new RangeError("enough"))));

  await assert.rejects(client.ask("hold", { sessionKey, signal: stop.signal }), RangeError);
  assert.equal((await client.getSession(sessionKey)).state, pb.SessionState.RUNNING);
  assert.equal(await client.cancel(sessionKey), true);
  assert.equal(await client.cancel(sessionKey), false);
});

test("closing ends many open calls and refuses new ones", async (t) => {
  const warnings: Error[] = [];
  process.on("warning", (warning) => warnings.push(warning));
  const { client, sessionKey } = open(t);
  await client.ask("echo", { sessionKey });
  const watches = Array.from({ length: 20 }, () => client.watch(sessionKey));
  await Promise.all(watches.map((watch) => watch.next()));

  const ends = watches.map((watch) => assert.rejects(all(watch), ClosedError));
  client.close();
  await Promise.all(ends);
  await assert.rejects(client.ask("echo"), ClosedError);
  await assert.rejects(client.getAssistant(), ClosedError);
  assert.deepEqual(warnings, []);
});

test("a file of many pieces comes back as it went", async (t) => {
  const { client, sessionKey } = open(t);
  const bytes = randomBytes(5 * 1024 * 1024 + 1);

  const blob = await client.uploadFile(new File([bytes], "ü.bin", { type: "x/y" }), sessionKey);
  const file = await client.downloadFile(blob.id, sessionKey);
  assert.deepEqual([file.name, file.type], ["ü.bin", "x/y"]);
  assert.ok(bytes.equals(new Uint8Array(await file.arrayBuffer())));

  const empty = await client.uploadFile(new Uint8Array(), sessionKey, { name: "a.png" });
  assert.deepEqual([empty.size, empty.mediaType], [0n, "image/png"]);
  const huge = new Uint8Array(32 * 1024 * 1024 + 1);
  await assert.rejects(client.uploadFile(huge, sessionKey), { reason: "TOO_LARGE" });
  await assert.rejects(client.downloadFile("none", sessionKey), { status: Code.NotFound });
});

test("many large uploads may run at once", async (t) => {
  const { client, sessionKey } = open(t, { retryForMs: 0 });
  const uploads = Array.from({ length: 16 }, () =>
    client.uploadFile(new Uint8Array(2 << 20), sessionKey),
  );
  assert.equal(new Set((await Promise.all(uploads)).map(({ id }) => id)).size, 16);
});

test("another transport gets the headers, and may bring its own upload", async (t) => {
  const headers: Headers[] = [];
  const transport = createGrpcTransport({
    baseUrl: `http://${process.env.ADDRESS}`,
    interceptors: [
      (next) => (request) => next(request).finally(() => headers.push(request.header)),
    ],
  });
  const client = new Client(transport, {
    apiKey: "key\n",
    metadata: { "X-Team": "blue" },
    uploader: async (upload, { assistant }, call) => {
      async function* whole() {
        yield { ...upload, name: "replaced" };
      }
      return assistant.uploadBlob(whole(), call);
    },
  });

  assert.equal((await client.uploadFile(new Uint8Array(1), t.name)).name, "replaced");
  await client.getAssistant();
  const sent = headers.map((each) => `${each.get("authorization")} ${each.get("x-team")}`);
  assert.deepEqual(sent, ["Bearer key blue", "Bearer key blue"]);
});

test("a wrong setting names its cause and no secret", () => {
  assert.throws(() => connect("http://127.0.0.1:1"), /HOST:PORT/);
  assert.throws(() => connect("127.0.0.1:1", { apiKey: "se\ncret" }), {
    message: "the value of the authorization header must be printable ASCII",
  });
});

test("a request that cannot be encoded is not tried again", async (t) => {
  const { client, sessionKey } = open(t);
  await assert.rejects(client.ask("echo", { sessionKey, options: { maxTokens: 1.5 } }), {
    status: Code.InvalidArgument,
    message: /max_tokens/,
  });
});

test("a slow reader is not taken for a silent server", async (t) => {
  const lines: string[] = [];
  const { client, sessionKey } = open(t, { silenceMs: 60_000, debug: (line) => lines.push(line) });
  t.mock.timers.enable({ apis: ["setInterval"] });

  for await (const _ of client.chat("echo", { sessionKey })) t.mock.timers.tick(600_000);
  assert.doesNotMatch(lines.join("\n"), /ended/);
});

test("the debug log names events and holds no text or key", async (t) => {
  const lines: string[] = [];
  const { client, sessionKey } = open(t, { apiKey: "secret", debug: (line) => lines.push(line) });

  await client.ask("secret", { sessionKey });
  assert.match(lines.join("\n"), /^text at \d+ in turn \S+$/m);
  assert.doesNotMatch(lines.join("\n"), /secret/);
});

test("a history of many pages is read whole", async (t) => {
  const { client, sessionKey } = open(t);
  for (const letter of "abc") await client.ask(letter.repeat(900_000), { sessionKey });

  assert.ok((await client.history(sessionKey)).nextPageToken);
  const { messages } = await client.fullHistory(sessionKey);
  assert.equal(messages.map(({ body }) => body[0]).join(""), "aabbcc");
  const { sessions } = await client.listSessions({ keyPrefix: sessionKey });
  assert.equal(sessions.length, 1);
});

test("a one-off call that the engine cannot make is a typed error", async (t) => {
  const { client } = open(t);
  const request = { messages: [{ body: "hi" }] };
  await assert.rejects(client.complete(request), { reason: "UNSUPPORTED", transient: false });
  await assert.rejects(client.countTokens(request), { reason: "UNSUPPORTED" });
});

test("a reset stops a watcher's tool, though it erased the call's result", async (t) => {
  const call = { id: "c", name: "wait", actor: pb.Actor.CALLER, pending: true };
  const transport = createRouterTransport(({ service }) =>
    service(pb.AssistantService, {
      async *watch() {
        yield { sequence: 1n, turnId: "t", event: { case: "toolCall" as const, value: call } };
        yield { sequence: 9n, event: { case: "reset" as const, value: {} } };
      },
    }),
  );
  const client = new Client(transport);
  t.after(() => client.close());
  let wanted: AbortSignal | undefined;
  const run = (_: unknown, { signal }: { signal: AbortSignal }) => {
    wanted = signal;
    return new Promise(() => {});
  };
  for await (const { event } of client.watch("s", { tools: [{ name: "wait", run }] })) {
    if (event.case !== "reset") continue;
    assert.equal(wanted?.aborted, true);
    break;
  }
});
