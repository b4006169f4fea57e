"""Streams a reply: python chat.py ADDRESS MESSAGE"""

import asyncio
import sys

from golemd import Client


async def main(address: str, message: str) -> None:
    async with Client(address) as client:
        async for event in client.chat(message, "example"):
            print(event.text.content, end="", flush=True)
            if event.HasField("error"):
                sys.exit(event.error.message)
    print()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2]))
