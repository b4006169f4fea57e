// Sends one message and prints the reply as it comes. The model may ask for the time.
//
//   node examples/dist/chat.js 127.0.0.1:50051 "What time is it?"

import { connect, type Tool } from "golemd/node";

const clock: Tool = {
  name: "clock",
  description: "Tells the user's local date and time.",
  run: () => new Date().toString(),
};

const [address, message = "Hello"] = process.argv.slice(2);
const client = connect(address, { apiKey: process.env.GOLEMD_TOKEN });
client.on("text", ({ event }) => process.stdout.write(event.value.content));
try {
  await client.ask(message, { sessionKey: "typescript-example", tools: [clock] });
  console.log();
} finally {
  client.close();
}
