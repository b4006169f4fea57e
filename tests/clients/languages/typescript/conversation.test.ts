import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { create, fromJson, type JsonObject } from "@bufbuild/protobuf";
import { Conversation, type ConversationMessage, pb } from "golemd";

interface Step {
  history?: JsonObject;
  push?: { id: string; text: string };
  event?: JsonObject;
  unchanged?: boolean;
  expect?: Record<string, unknown>[];
  cursor?: number;
}

/** A message under the names that the shared cases use. */
function fieldsOf(message: ConversationMessage): Record<string, unknown> {
  const fields = { ...message, time: message.time.toISOString().replace(".000", "") };
  switch (message.type) {
    case "user":
      return { blobIds: [], filePreviewUrls: [], documentNames: [], ...fields };
    case "bot": {
      const { state, stopReason, parts } = message.message;
      const name = `MESSAGE_STATE_${pb.MessageState[state]}`;
      return { ...fields, state: name, stopReason, partCount: parts.length };
    }
    case "tool-call": {
      const { call, result } = message;
      const ofCall = { toolCallId: call.id, callPending: call.pending };
      return { ...fields, ...ofCall, result: result?.content, isError: result?.isError };
    }
    case "error": {
      const { code, message: text } = message.error;
      return { ...fields, code: `ERROR_CODE_${pb.ErrorCode[code]}`, message: text };
    }
  }
}

function check(conversation: Conversation, { expect = [], cursor }: Step): void {
  const shown = [...conversation.messages.values()].map((message, index) => {
    assert.equal(conversation.get(message.id), message);
    const fields = fieldsOf(message);
    return Object.fromEntries(Object.keys(expect[index] ?? {}).map((k) => [k, fields[k] ?? null]));
  });
  assert.deepEqual(shown, expect);
  if (cursor !== undefined) assert.equal(conversation.cursor, BigInt(cursor));
}

const shared: { cases: { name: string; steps: Step[] }[] } = JSON.parse(
  readFileSync(String(process.env.CASES), "utf8"),
);
assert.ok(shared.cases.length > 0);

for (const { name, steps } of shared.cases) {
  test(name, () => {
    let conversation = new Conversation();
    const seen: [Conversation, Step][] = [];
    for (const step of steps) {
      const before = conversation;
      if (step.history) {
        conversation = Conversation.fromHistory(
          fromJson(pb.GetHistoryResponseSchema, step.history),
        );
      } else if (step.push) {
        conversation = conversation.pushMessage({ type: "user", time: new Date(), ...step.push });
      } else if (step.event) {
        conversation = conversation.onMessage(fromJson(pb.StreamEventSchema, step.event));
      } else {
        seen.push([conversation, step]);
      }
      if (step.unchanged) assert.equal(conversation, before);
    }
    // Read only now, so that a later step that changed an earlier conversation shows.
    for (const [earlier, step] of seen) check(earlier, step);
  });
}

function accepted(turn: number): pb.StreamEvent {
  const value = { message: { id: `u${turn}` }, replyId: `r${turn}` };
  const event = { case: "accepted", value } as const;
  return create(pb.StreamEventSchema, { sequence: BigInt(turn + 1), turnId: `t${turn}`, event });
}

function text(content: string): pb.StreamEvent {
  const event = { case: "text", value: { content } } as const;
  return create(pb.StreamEventSchema, { sequence: 100_000n, turnId: "t0", event });
}

test("two conversations from one do not touch each other", () => {
  const start = new Conversation().onMessage(accepted(0));
  const texts = [start.onMessage(text("a")), start.onMessage(text("b")), start].map((each) => {
    const reply = each.get("r0");
    return reply?.type === "bot" && reply.text;
  });
  assert.deepEqual(texts, ["a", "b", ""]);
});

test("a long conversation keeps its order, and the objects of turns that did not change", () => {
  const turns = Array.from({ length: 5000 }, (_, turn) => turn);
  const before = turns.reduce((all, turn) => all.onMessage(accepted(turn)), new Conversation());
  const after = before.onMessage(text("a"));

  const ids = turns.flatMap((turn) => [`u${turn}`, `r${turn}`]);
  assert.deepEqual([...after.messages.keys()], ids);
  assert.equal(after.get("r1"), before.get("r1"));
  assert.notEqual(after.get("r0"), before.get("r0"));
  assert.equal(after.get("r1#0"), undefined);
});

test("a reply read as it grows shows what its stored form does", () => {
  const call = (id: string, pending = false) => ({ toolCall: { id, pending } });
  const result = (toolCallId: string, content = "") => ({ toolResult: { toolCallId, content } });
  const add = (addPart: JsonObject) => ({ edit: { addPart } });
  const put = (index: number, part: JsonObject) => ({ edit: { replacePart: { index, part } } });
  const thought = (content: string) => ({ thinking: { content } });
  const changes: JsonObject[] = [
    ...[thought("a"), thought("b"), add(result("y")), call("x", true), add(call("y"))],
    ...[add({ custom: {} }), add(thought("c")), result("x"), add(result("x", "again"))],
    ...[put(0, thought("d")), put(1, result("x")), put(4, call("z")), put(3, call("x"))],
    ...[put(2, { custom: {} }), put(7, result("z")), { edit: { clearParts: true } }, call("x")],
  ];
  const shown = ({ messages }: Conversation) =>
    [...messages.values()].flatMap((each): unknown[] => {
      if (each.type === "bot") return [each.thinking];
      return each.type === "tool-call" ? [[each.id, each.call, each.result]] : [];
    });

  let conversation = new Conversation().onMessage(accepted(0));
  for (const [number, change] of changes.entries()) {
    const event = { sequence: number + 2, turnId: "t0", ...change };
    conversation = conversation.onMessage(fromJson(pb.StreamEventSchema, event));
    const reply = conversation.get("r0");
    assert.ok(reply?.type === "bot");
    const history = create(pb.GetHistoryResponseSchema, { messages: [reply.message] });
    assert.deepEqual(shown(conversation), shown(Conversation.fromHistory(history)));
  }
  const found = ["0", "1", "-1", "00", ""].filter((end) => conversation.get(`r0#${end}`));
  assert.deepEqual(found, ["0"]);
});

test("a pushed message can stand in for one of a turn", () => {
  const time = new Date();
  const note = { type: "error", id: "r0", time, error: create(pb.ErrorSchema) } as const;
  const given = new Conversation([{ type: "user", id: "first", text: "", time }]);

  const { messages } = given.onMessage(accepted(0)).pushMessage(note);
  assert.deepEqual([...messages.keys()], ["first", "u0", "r0"]);
  assert.equal(messages.get("r0"), note);
});
