"""Sends a message and prints the whole conversation: python channel.py ADDRESS MESSAGE"""

import asyncio
import sys

from golemd import Channel, ChannelState, Client


def show_progress(state: ChannelState) -> None:
    print("." if state.is_connecting else "\n", end="", file=sys.stderr, flush=True)


async def main(address: str, text: str) -> None:
    async with (
        Client(address) as client,
        await Channel.create(client, "example", observer=show_progress) as channel,
    ):
        await channel.send_message(text)
    for message in channel.conversation.messages.values():
        if message.type == "tool-call":
            print(f"tool: {message.tool_name}({message.parameter})")
        elif message.type == "error":
            print(f"error: {message.error.message}")
        else:
            print(f"{message.type}: {message.text}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2]))
