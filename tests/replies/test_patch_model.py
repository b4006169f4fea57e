"""Any sequence of patches, sent over a bad connection, ends equal to a plain model of it."""

import asyncio
import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from golemd import v1 as pb
from golemd.fold import fold_reply
from tests.harness.servers import read_all
from tests.harness.workers import BareWorker

TEXT = st.text("aé😀\0", max_size=5)
PART = st.one_of(
    st.builds(lambda text: pb.Part(thinking={"content": text}), TEXT),
    st.builds(lambda text: pb.Part(tool_call={"id": text, "name": "t"}), TEXT),
    st.builds(lambda text: pb.Part(tool_result={"content": text}), TEXT),
    st.builds(lambda number: pb.Part(custom={"value_json": str(number)}), st.integers()),
)
CHANGE = st.fixed_dictionaries(
    {"append": TEXT},
    optional={
        "set_body": TEXT,
        "set_parts": st.lists(PART, max_size=2),
        "add_parts": st.lists(PART, max_size=2),
        "replace_part": st.tuples(st.integers(0, 9), PART),
    },
)
# How each patch travels. After a drop or a reconnect, all that has no receipt is sent again.
FAULT = st.sampled_from(["none", "none", "duplicate", "drop", "reconnect", "unary"])


class Model:
    def __init__(self):
        self.body = ""
        self.parts = []  # Each with the text that stands before it.

    def apply(self, change):
        """Returns the patch's fields."""
        fields = dict(change)
        if "set_body" in change:
            self.body = change["set_body"]
            for entry in self.parts:
                entry[1] = self.body.encode()[: len(entry[1].encode())].decode(errors="ignore")
        fields["append"] = {"text": change["append"], "offset": len(self.body.encode())}
        self.body += change["append"]
        if "set_parts" in change:
            fields["set_parts"], self.parts = {"parts": change["set_parts"]}, []
        for part in change.get("set_parts", []) + change.get("add_parts", []):
            self.parts.append([part, self.body])
        if fields.pop("replace_part", None) and self.parts:
            index, part = change["replace_part"]
            fields["replace_part"] = {"index": index % len(self.parts), "part": part}
            self.parts[index % len(self.parts)][0] = part
        return fields

    def stored_parts(self):
        parts = [pb.Part(body_offset=len(before.encode())) for _, before in self.parts]
        for stored, (part, _) in zip(parts, self.parts, strict=True):
            stored.MergeFrom(part)
        return parts


async def send(worker, patches, faults):
    receipts = {}
    stream, sent = worker.server.replies.StreamReplyPatches(), []

    def note(patch, receipt):
        assert receipts.setdefault(patch.operation_key, receipt) == receipt

    async def write(patch):
        sent.append(patch)
        await stream.write(pb.StreamReplyPatchesRequest(patch=patch))

    async def settle():
        while sent:
            for receipt in (await stream.read()).receipts:
                note(sent.pop(0), receipt)

    for patch, fault in zip(patches, faults, strict=True):
        if fault == "unary":
            await settle()
            note(patch, await worker.server.replies.PatchReply(patch))
        if fault == "drop":  # It never leaves, and the connection goes with it.
            sent.append(patch)
        else:
            await write(patch)
        if fault == "duplicate":
            await write(patches[0])
            await write(patch)
        if fault in ("drop", "reconnect"):
            stream.cancel()
            stream, unanswered, sent = worker.server.replies.StreamReplyPatches(), sent, []
            for again in unanswered:
                await write(again)
    await settle()
    stream.cancel()
    return [receipts[patch.operation_key] for patch in patches]


async def test_the_row_and_a_watcher_end_equal_to_the_model(serve):
    worker = await BareWorker.start(await serve("worker", leaseSeconds=600))
    loop, numbers = asyncio.get_running_loop(), itertools.count()

    async def check(steps):
        reply = (await worker.open(reply_id=str(next(numbers)))).reply
        watching = asyncio.create_task(read_all(worker.server.watch(turn_id=reply.turn_id)))
        model, patches, sizes = Model(), [], []
        for number, (change, _) in enumerate(steps):
            patches.append(
                worker.request(reply.id, operation_key=str(number), **model.apply(change))
            )
            sizes.append((len(model.body.encode()), len(model.parts)))
        patches[-1].finish.SetInParent()
        receipts = await send(worker, patches, [fault for _, fault in steps])

        assert [(receipt.body_bytes, receipt.part_count) for receipt in receipts] == sizes
        stored = await worker.message(reply.id)
        assert (stored.body, list(stored.parts)) == (model.body, model.stored_parts())
        assert fold_reply(await watching) == stored

    @settings(max_examples=60)
    @given(st.lists(st.tuples(CHANGE, FAULT), min_size=1, max_size=12))
    def examples(steps):
        asyncio.run_coroutine_threadsafe(check(steps), loop).result(30)

    await asyncio.to_thread(examples)
