"""a2a-sdk over gRPC, with tasks in memory and not copied, on the faster of its two handlers."""

import gc
import sys

import grpc
import model
import uvloop
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import GrpcHandler, LegacyRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2, a2a_pb2_grpc
from grpc_health.v1 import health, health_pb2_grpc


class Assistant(AgentExecutor):
    async def execute(self, context, event_queue):
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        begun = False
        async for token in model.tokens(context.get_user_input()):
            await updater.add_artifact([a2a_pb2.Part(text=token)], "reply", append=begun)
            begun = True
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def serve(port):
    card = a2a_pb2.AgentCard(name="bench", capabilities={"streaming": True})
    handler = LegacyRequestHandler(Assistant(), InMemoryTaskStore(use_copying=False), card)
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    gc.freeze()
    await server.start()
    await server.wait_for_termination()


uvloop.run(serve(sys.argv[1]))
