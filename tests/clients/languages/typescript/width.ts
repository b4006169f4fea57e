// Takes the commands of tests/benchmarks/width/interfaces.py, given an address and an interface.

import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { connect as connectWeb } from "golemd/browser";
import { Channel, type ChannelState, Conversation, connect, type pb, type Tool } from "golemd/node";

type Commands = Record<string, (key: string, argument: string) => Promise<unknown>>;

const [address, name] = process.argv.slice(2);
const client = name === "web" ? connectWeb(address) : connect(address);
const tools: Tool[] = [{ name: "t", run: () => "answered" }];

const keys = (pattern: string, count: string) =>
  Array.from({ length: Number(count) }, (_, number) => pattern.replace("#", String(number)));

function shown(piece: pb.StreamEvent["event"] | pb.Part["kind"]): string {
  if (piece.case === "text" || piece.case === "thinking") return piece.value.content;
  return piece.case === "toolCall" ? piece.value.argumentsJson : "";
}

function ofClient(): Commands {
  let watchers: AsyncIterator<pb.StreamEvent>[] = [];
  async function read(events: AsyncIterator<pb.StreamEvent>, completions: number) {
    let text = "";
    for (let left = completions; left > 0; ) {
      const { event } = (await events.next()).value;
      text += shown(event);
      if (event.case === "completion") left--;
    }
    return text;
  }
  async function history(key: string) {
    return (await client.fullHistory(key)).messages.map(({ body }) => body).join("");
  }
  return {
    history,
    chat: (sessionKey) => read(client.chat("hi", { sessionKey }), 1),
    tools: (sessionKey) => read(client.chat("hi", { sessionKey, tools }), 1),
    async watch(key, count) {
      watchers = keys(key, count).map((each) => client.watch(each));
      await Promise.all(watchers.map((events) => events.next()));
    },
    async drain(_, count) {
      return (await Promise.all(watchers.map((events) => read(events, Number(count))))).join("");
    },
    reset: (key) => client.resetSession(key),
    async list() {
      let [found, pageToken] = ["", ""];
      do {
        const page = await client.listSessions({ pageSize: 1000, pageToken });
        for (const { sessionKey } of page.sessions) found += `${sessionKey}\n`;
        pageToken = page.nextPageToken;
      } while (pageToken);
      return found;
    },
    upload: async (key, path) => (await client.uploadFile(await readFile(path), key)).id,
    async download(key, id) {
      const data = await (await client.downloadFile(id, key)).arrayBuffer();
      return createHash("sha256").update(new Uint8Array(data)).digest("hex");
    },
    async patch(sessionKey, count) {
      const { replies } = client.connection;
      const { lease } = await replies.acquireLease({ workerId: sessionKey });
      const reply = { leaseId: lease?.id, sessionKey, replyId: "r" };
      await replies.openReply(reply);
      let offset = 0;
      for (const text of keys("w#x ", count)) {
        offset = (await replies.patchReply({ ...reply, append: { text, offset } })).bodyBytes;
      }
      await replies.patchReply({ ...reply, finish: {} });
      return history(sessionKey);
    },
  };
}

/** Reads the newest reply at each change, as a user interface would to draw it. */
class Screen {
  ended = 0;
  state: ChannelState | undefined;
  #newest = "";
  #wake = () => {};

  readonly observer = (state: ChannelState) => {
    const { conversation, isConnecting } = state;
    if (this.state?.isConnecting && !isConnecting) this.ended++;
    // A reply's id is its turn's.
    this.#newest = [...conversation.openTurns.keys()].at(-1) ?? this.#newest;
    conversation.get(this.#newest);
    this.state = state;
    this.#wake();
  };

  async until(condition: () => boolean) {
    while (!condition()) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
  }

  get replies(): pb.Message[] {
    const messages = [...(this.state?.conversation.messages.values() ?? [])];
    return messages.flatMap((each) => (each.type === "bot" ? [each.message] : []));
  }
}

function ofChannel(): Commands {
  const screens: Screen[] = [];
  async function chat(key: string, tools: Tool[]) {
    const screen = new Screen();
    const channel = await Channel.create(client, key, { observer: screen.observer });
    await channel.sendMessage("hi", { tools });
    const [{ parts, body }] = screen.replies.slice(-1);
    return parts.map(({ kind }) => shown(kind)).join("") + body;
  }
  return {
    chat: (key) => chat(key, []),
    tools: (key) => chat(key, tools),
    async history(key) {
      const { messages } = (await Channel.create(client, key)).conversation;
      return [...messages.values()].map((each) => ("text" in each ? each.text : "")).join("");
    },
    async watch(key, count) {
      const options = { conversation: new Conversation(), live: true };
      for (const each of keys(key, count)) {
        const screen = new Screen();
        screens.push(screen);
        await Channel.create(client, each, { ...options, observer: screen.observer });
      }
      for (const screen of screens) await screen.until(() => screen.replies.length > 0);
    },
    async drain(_, count) {
      for (const screen of screens) await screen.until(() => screen.ended >= Number(count));
      return screens.flatMap(({ replies }) => replies.map(({ body }) => body)).join("");
    },
  };
}

const commands = name.endsWith("channel") ? ofChannel() : ofClient();
process.stdout.write(`${await commands.history("none", "")}\0`);
for await (const line of createInterface(process.stdin)) {
  const [command, key, ...argument] = line.split(" ");
  process.stdout.write(`${(await commands[command](key, argument.join(" "))) ?? ""}\0`);
}
