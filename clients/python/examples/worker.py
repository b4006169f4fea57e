"""A whole worker, for a server with `engine: worker`: python worker.py ADDRESS"""

import asyncio
import sys

from golemd import v1 as pb
from golemd.worker import Reply, Worker


async def answer(prompt: pb.Prompt, reply: Reply) -> None:
    for word in prompt.message.body.split():
        reply.append_body(word.upper() + " ")
        await asyncio.sleep(0.05)


if __name__ == "__main__":
    asyncio.run(Worker(answer, sys.argv[1]).run())
