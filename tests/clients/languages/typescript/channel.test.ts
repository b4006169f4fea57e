// The server plays the script that a message names: see test_typescript.py.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { connect as connectSocket, createServer, type Socket } from "node:net";
import { type TestContext, test } from "node:test";
import { create } from "@bufbuild/protobuf";
import { createRouterTransport } from "@connectrpc/connect";
import {
  Channel,
  type ChannelState,
  Client,
  ClosedError,
  Conversation,
  connect,
  type NodeClientOptions,
  pb,
} from "golemd/node";

const ADDRESS = String(process.env.ADDRESS);

function lines({ conversation }: Pick<ChannelState, "conversation">): string[] {
  return [...conversation.messages.values()].map((message) => {
    if (message.type === "user") return `user ${message.text}`;
    if (message.type === "bot") return `${message.isTyping ? "typing" : "bot"} ${message.text}`;
    return message.type === "error" ? "error" : `${message.isPending ? "pending" : "tool"} call`;
  });
}

function open(t: TestContext, address = ADDRESS, options: NodeClientOptions = {}) {
  const client = connect(address, options);
  t.after(() => client.close());
  const states: ChannelState[] = [];
  const changes = new EventEmitter();
  const observer = (state: ChannelState) => changes.emit("state", states.push(state));
  const until = async (wanted: (state: ChannelState) => unknown) => {
    while (!states.slice(-1).some(wanted)) await once(changes, "state");
  };
  const shows = (line: string) => until((state) => lines(state).includes(line));
  return { client, key: t.name, states, observer, until, shows };
}

test("a message shows at once, and the channel is busy until its turn ends", async (t) => {
  const { client, key, states, observer } = open(t);
  const channel = await Channel.create(client, key, { observer });
  const { id } = await client.uploadFile(new Uint8Array(1), key);

  const options = { blobIds: [id], payload: [1], filePreviewUrls: ["blob:1"], requestId: "q" };
  const sent = channel.sendMessage("echo", options);
  assert.deepEqual([lines(channel), channel.state.isConnecting], [["user echo"], true]);
  assert.equal((await sent).text, "echo");

  assert.deepEqual(lines(channel), ["user echo", "bot echo"]);
  const shown = channel.conversation.get("q");
  assert.ok(shown?.type === "user" && shown.turnId);
  assert.deepEqual(
    [shown.blobIds, shown.payloadJson, shown.filePreviewUrls],
    [[id], "[1]", ["blob:1"]],
  );
  const busy = states.map((state) => Number(state.isConnecting)).join("");
  assert.match(busy, /^01+0$/);
  assert.equal(channel.state, states.at(-1));
});

test("create loads the history and follows a running turn, which cancel ends", async (t) => {
  const { client, key, observer, until } = open(t);
  await client.ask("one", { sessionKey: key });
  for await (const { event } of client.chat("hold", { sessionKey: key })) {
    if (event.case === "text") break;
  }

  const channel = await Channel.create(client, key, { observer });
  assert.deepEqual(lines(channel), ["user one", "bot one", "user hold", "typing partial"]);
  assert.equal(channel.state.isConnecting, true);
  assert.equal(await channel.cancel(), true);
  await until((state) => !state.isConnecting);
  assert.equal(lines(channel).at(-1), "bot partial");
});

test("a cancel straight after a send stops that message's turn", async (t) => {
  const { client, key } = open(t);
  const channel = await Channel.create(client, key);

  const sent = channel.sendMessage("hold", { context: "x".repeat(200_000) });
  assert.equal(await channel.cancel({ includeQueued: true }), true);
  assert.equal((await sent).status, pb.CompletionStatus.ABORTED);
});

test("create takes a conversation in place of the history", async (t) => {
  const { client, key } = open(t);
  await client.ask("stored", { sessionKey: key });
  const conversation = new Conversation([{ type: "user", id: "1", text: "own", time: new Date() }]);

  assert.deepEqual(lines(await Channel.create(client, key, { conversation })), ["user own"]);
});

test("reset erases the session, and keeps a first message's attachment", async (t) => {
  const { client, key } = open(t);
  await client.ask("old", { sessionKey: key });
  const { id } = await client.uploadFile(new Uint8Array(3), key);

  const channel = await Channel.reset(client, key, { text: "new", blobIds: [id] });
  assert.deepEqual(lines(channel), ["user new", "bot new"]);
  assert.equal((await client.downloadFile(id, key)).size, 3);

  assert.deepEqual(lines(await Channel.reset(client, key)), []);
  assert.deepEqual((await client.history(key)).messages, []);
});

test("a failed turn, a refusal and a wrong request each leave the channel idle", async (t) => {
  const { client, key, observer, shows } = open(t);
  const channel = await Channel.create(client, key, { observer });

  assert.equal((await channel.sendMessage("fail")).status, pb.CompletionStatus.FAILED);
  await assert.rejects(channel.sendMessage(" "), { reason: "INVALID_FIELD" });
  await assert.rejects(channel.sendMessage("x", { payload: 1n }), TypeError);
  const held = channel.sendMessage("hold");
  await shows("typing partial");
  await channel.sendMessage("late", { onBusy: pb.OnBusy.REJECT });
  await channel.cancel();
  await held;

  assert.equal(channel.state.isConnecting, false);
  assert.deepEqual(lines(channel), [
    ...["user fail", "bot partial", "error"],
    ...["user hold", "bot partial", "user late", "error"],
  ]);
});

test("an observer that throws leaves the channel working", async (t) => {
  t.mock.method(console, "error", () => {});
  const { client, key } = open(t);
  const channel = await Channel.create(client, key, { observer: () => assert.fail("broken") });

  await channel.sendMessage("echo");
  assert.deepEqual(
    [lines(channel), channel.state.isConnecting],
    [["user echo", "bot echo"], false],
  );
});

test("a live channel shows its own turns once, and those of others", async (t) => {
  const { client, key, observer, shows, until } = open(t);
  const channel = await Channel.create(client, key, { observer, live: true });
  t.after(() => channel.close());

  const heard: string[] = [];
  client.on("completion", ({ event }) => heard.push(event.value.text));

  await channel.sendMessage("own");
  const other = client.ask("ask", { sessionKey: key });
  await shows("pending call");
  assert.equal(await client.answerToolCall(key, "c", { approve: true }), true);
  await Promise.all([other, shows("bot went on")]);
  assert.deepEqual(lines(channel), ["user own", "bot own", "user ask", "bot went on", "tool call"]);

  await client.resetSession(key);
  await until((state) => state.conversation.messages.size === 0);
  assert.deepEqual(heard, ["own", "went on"]);
});

test("a turn is still followed after its send was abandoned", async (t) => {
  const { client, key, observer, shows } = open(t);
  const channel = await Channel.create(client, key, { observer });
  const stop = new AbortController();

  const sent = channel.sendMessage("hold", { signal: stop.signal });
  await shows("typing partial");
  stop.abort();
  await assert.rejects(sent, { name: "AbortError" });
  await channel.cancel();
  await shows("bot partial");
});

test("close ends the sends and the observing, but not the turn or the client", async (t) => {
  const { client, key, observer, shows, states } = open(t);
  const channel = await Channel.create(client, key, { observer });
  const sent = channel.sendMessage("hold");
  await shows("typing partial");

  const count = states.length;
  channel.close();
  await assert.rejects(sent, ClosedError);
  await assert.rejects(channel.sendMessage("more"), ClosedError);
  assert.equal(await client.cancel(key), true);
  assert.equal(states.length, count);
});

test("a turn that the server does not know stops keeping the channel busy", async (t) => {
  const { client, key, observer, until } = open(t);
  const reply = { id: "r", turnId: "gone", state: pb.MessageState.STREAMING };
  const history = create(pb.GetHistoryResponseSchema, { messages: [reply] });

  await Channel.create(client, key, { observer, conversation: Conversation.fromHistory(history) });
  await until((state) => !state.isConnecting && state.error?.reason === "NOT_FOUND");
});

for (const way of ["sends", "watches"]) {
  test(`other tasks run while a channel ${way} and its events come all at once`, async (t) => {
    async function* burst() {
      const value = { message: { id: "u" }, replyId: "r" };
      const step = { case: "text", value: { content: "x" } } as const;
      yield { sequence: 1n, turnId: "t", event: { case: "accepted", value } as const };
      for (let sequence = 2n; sequence < 1000n; sequence++) {
        yield { sequence, turnId: "t", event: step };
      }
      yield { sequence: 1000n, turnId: "t", event: { case: "completion", value: {} } as const };
    }
    const transport = createRouterTransport(({ service }) =>
      service(pb.AssistantService, { chat: burst, watch: burst }),
    );
    const { key, observer, states, until, shows } = open(t);
    const options = { observer, conversation: new Conversation(), live: way === "watches" };
    const channel = await Channel.create(new Client(transport), key, options);
    t.after(() => channel.close());
    if (way === "sends") channel.sendMessage("go").catch(() => {});

    await until(({ conversation }) => conversation.get("r"));
    await new Promise(setImmediate);
    assert.ok(states.length < 1000);
    await shows(`bot ${"x".repeat(998)}`);
  });
}

test("a live channel reports an outage, and that it is over", async (t) => {
  const sockets: Socket[] = [];
  let down = false;
  const relay = createServer((socket) => {
    if (down) return socket.destroy();
    const [host, port] = ADDRESS.split(":");
    const far = connectSocket(Number(port), host);
    for (const end of [socket, far]) sockets.push(end.on("error", () => {}).unref());
    socket.pipe(far).pipe(socket);
  }).unref();
  await once(relay.listen(0, "127.0.0.1"), "listening");
  const address = `127.0.0.1:${(relay.address() as { port: number }).port}`;
  const { client, key, observer, until } = open(t, address, { retryForMs: 100 });
  const channel = await Channel.create(client, key, { observer, live: true });
  t.after(() => channel.close());

  down = true;
  for (const socket of sockets) socket.destroy();
  await until((state) => state.error?.transient);
  down = false;
  await until((state) => !state.error);
  await open(t).client.ask("after", { sessionKey: key });
  await until((state) => lines(state).includes("bot after"));
});
