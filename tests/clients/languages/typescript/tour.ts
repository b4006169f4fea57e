// Takes an address, a client's key and a worker's key. Every language's tour prints the same.

import { CallError, connect, pb } from "golemd/node";

const [address, apiKey, workerKey] = process.argv.slice(2);
const sessionKey = "tour";
const stranger = connect(address);
console.log("serving", String(await stranger.isServing()));
await stranger.getAssistant().catch((error) => {
  if (error instanceof CallError) console.log("without a key", error.reason);
});

const client = connect(address, { apiKey });
console.log("chat", await client.ask("one", { sessionKey }));
for await (const { event, turnId } of client.chat("two", { sessionKey })) {
  if (event.case === "text")
    console.log(`cancelled ${await client.cancel(sessionKey, { turnId })}`);
  if (event.case === "completion") {
    const { status, text } = event.value;
    console.log(`aborted ${status === pb.CompletionStatus.ABORTED} ${text}`);
  }
}
const count = async () => (await client.fullHistory(sessionKey)).messages.length;
console.log(`messages ${await count()}`);
await client.resetSession(sessionKey);
console.log(`messages after the reset ${await count()}`);

const { replies } = connect(address, { apiKey: workerKey }).connection;
const { lease } = await replies.acquireLease({ workerId: "tour" });
const reply = { leaseId: lease?.id, sessionKey, replyId: "reply" };
await replies.openReply(reply);
const { bodyBytes } = await replies.patchReply({ ...reply, append: { text: "héllo" } });
await replies.patchReply({ ...reply, append: { text: " world", offset: bodyBytes }, finish: {} });
const { message } = await replies.getMessage({ sessionKey, messageId: "reply" });
console.log("patched", message?.body);
