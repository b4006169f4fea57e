"""The peers' way to the provider: the official SDK, on its faster HTTP client."""

import json

from anthropic import AsyncAnthropic, AsyncStream, DefaultAioHttpClient

MODEL = "claude-sonnet-5-6"
client = AsyncAnthropic(http_client=DefaultAioHttpClient())


async def tokens(prompt):
    """For a peer that leaves the model call to its user. Raw events cost less than typed ones."""
    stream = await client.messages.create(
        model=MODEL, max_tokens=4096, messages=[{"role": "user", "content": prompt}], stream=True
    )
    async for event in AsyncStream.raw_events(stream.response):
        if event.event == "content_block_delta":
            yield json.loads(event.data)["delta"]["text"]
