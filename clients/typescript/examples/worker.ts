// Answers each prompt with the same words in capitals, a patch for each word.
// The assistant needs `engine: worker`. It exits if it loses the server or its lease.
//
//   node examples/dist/worker.js 127.0.0.1:50051

import { connect, type pb } from "golemd/node";

const client = connect(process.argv[2], { apiKey: process.env.GOLEMD_TOKEN });
const { replies } = client.connection;

const { lease } = await replies.acquireLease({ workerId: `typescript-${crypto.randomUUID()}` });
const leaseId = lease?.id;
const leaseMs = Number(lease?.duration?.seconds) * 1000;
setInterval(() => replies.renewLease({ leaseId }).catch(console.error), leaseMs / 3).unref();

async function answer({ sessionKey, replyId, message }: pb.Prompt): Promise<void> {
  const reply = { leaseId, sessionKey, replyId };
  let offset = 0;
  for (const text of message?.body.toUpperCase().split(/(?<= )/) ?? []) {
    const receipt = await replies.patchReply({ ...reply, append: { text, offset } });
    offset = receipt.bodyBytes;
  }
  await replies.patchReply({ ...reply, finish: {} });
}

const stop = new AbortController();
process.once("SIGINT", () => stop.abort()).once("SIGTERM", () => stop.abort());
try {
  for await (const { delivery } of replies.subscribe({ leaseId }, { signal: stop.signal })) {
    // A cancelled or reset turn refuses the next patch, which ends its answer.
    if (delivery.case === "prompt") answer(delivery.value).catch(console.error);
  }
} catch (error) {
  if (!stop.signal.aborted) throw error;
}
// This ends the lease's unfinished replies now, so that users need not wait for it to expire.
await replies.releaseLease({ leaseId });
client.close();
