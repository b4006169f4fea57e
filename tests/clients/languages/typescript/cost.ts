// Prints CPU microseconds per event as JSON: with an address, of the bare stub and of each
// helper; with "conversation", of a Conversation at two sizes.

import { create } from "@bufbuild/protobuf";
import { Conversation, connect, pb } from "golemd/node";

type Work = () => number | Promise<number>;
const [subject, rounds] = process.argv.slice(2);

async function drain(events: AsyncIterable<pb.StreamEvent>): Promise<number> {
  let count = 0;
  for await (const _ of events) count++;
  return count;
}

function chats(): Record<string, Work> {
  const client = connect(subject);
  return {
    "bare stub": () => drain(client.connection.assistant.chat({ message: "typescript" })),
    chat: () => drain(client.chat("typescript")),
  };
}

/** Applies whole turns to a conversation of this size, and reads the reply after each event. */
function turnsAfter(size: number): Work {
  let sequence = 0n;
  const turn = (name: string, pieces: number) => {
    const accepted = { message: { id: `user ${name}` }, replyId: `reply ${name}` };
    const events = [
      { case: "accepted", value: accepted },
      ...Array(pieces).fill({ case: "text", value: { content: "x" } }),
      { case: "completion", value: { status: pb.CompletionStatus.COMPLETED } },
    ];
    return events.map((event) =>
      create(pb.StreamEventSchema, { sequence: ++sequence, turnId: name, event }),
    );
  };
  const start = Array.from({ length: size / 2 }, (_, number) => turn(String(number), 1))
    .flat()
    .reduce((conversation, event) => conversation.onMessage(event), new Conversation());
  const events = turn("new", 20);
  return () => {
    for (let repeat = 0; repeat < 2000; repeat++) {
      let conversation = start;
      for (const event of events) {
        conversation = conversation.onMessage(event);
        if (!conversation.get("reply new")) throw new Error("the event was not applied");
      }
    }
    return 2000 * events.length;
  };
}

const works =
  subject === "conversation"
    ? { "10 messages": turnsAfter(10), "10,000 messages": turnsAfter(10_000) }
    : chats();
const costs: Record<string, number[]> = {};
for (let round = 0; round < Number(rounds); round++) {
  for (const [name, work] of Object.entries(works)) {
    const before = process.cpuUsage();
    const count = await work();
    const { user, system } = process.cpuUsage(before);
    costs[name] = [...(costs[name] ?? []), (user + system) / count];
  }
}
console.log(JSON.stringify(costs));
