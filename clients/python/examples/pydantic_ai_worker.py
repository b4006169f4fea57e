"""A pydantic-ai agent as the assistant's brain: python pydantic_ai_worker.py ADDRESS MODEL

It needs `pydantic-ai-slim[openai]`, and a server with `engine: worker`. MODEL is one of
pydantic-ai's names, such as openai-chat:gpt-5.2.
"""

import asyncio
import sys

import pydantic_ai as ai

from golemd import v1 as pb
from golemd.worker import Reply, Worker

agent = ai.Agent(sys.argv[2], instructions="Answer briefly.")


@agent.tool_plain
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def earlier_messages(prompt: pb.Prompt) -> list[ai.ModelMessage]:
    """golemd keeps the history, so the worker holds no state and any copy of it may answer."""
    messages: list[ai.ModelMessage] = []
    for message in (await worker.client.full_history(prompt.session_key)).messages:
        if message.id == prompt.message.id:
            break
        if message.body and message.role == pb.ROLE_USER:
            messages.append(ai.ModelRequest([ai.UserPromptPart(message.body)]))
        elif message.body:
            messages.append(ai.ModelResponse([ai.TextPart(message.body)]))
    return messages


async def answer(prompt: pb.Prompt, reply: Reply) -> None:
    history = await earlier_messages(prompt)
    async with agent.run_stream_events(prompt.message.body, message_history=history) as events:
        async for event in events:
            match event:
                case (
                    ai.PartStartEvent(part=ai.TextPart(content=text))
                    | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
                ):
                    reply.append_body(text)
                case ai.FunctionToolCallEvent(part=call):
                    reply.add_part(
                        pb.ToolCall(
                            id=call.tool_call_id,
                            name=call.tool_name,
                            arguments_json=call.args_as_json_str(),
                        )
                    )
                case ai.FunctionToolResultEvent(part=result):
                    reply.add_tool_result(
                        pb.ToolResult(
                            tool_call_id=result.tool_call_id,
                            content=result.model_response_str(),
                            is_error=result.outcome != "success",
                        )
                    )


worker = Worker(answer, sys.argv[1])
asyncio.run(worker.run())
