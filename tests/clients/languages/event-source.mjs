// Answers every gRPC call with the bytes from stdin, all at once, and prints its address.

import { createServer } from "node:http2";
import { buffer } from "node:stream/consumers";

const turn = await buffer(process.stdin);
const server = createServer().on("stream", (stream) => {
  stream.respond({ "content-type": "application/grpc" }, { waitForTrailers: true });
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
  stream.resume().end(turn);
});
server.listen(0, "127.0.0.1", () => console.log(`127.0.0.1:${server.address().port}`));
