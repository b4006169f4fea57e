"""Standard gRPC health. Readiness follows the database and the drain; liveness does not."""

from collections.abc import Sequence

from grpc_health.v1 import health, health_pb2

from golemd_server.assistant.runtime import Runtime

LIVENESS = "liveness"


class Health:
    def __init__(self, services: Sequence[str]) -> None:
        self.servicer = health.aio.HealthServicer()
        self._names = ["", *services]

    async def follow(self, runtime: Runtime) -> None:
        runtime.journal.health_observers.append(lambda: runtime.spawn(self.update(runtime)))
        await self.servicer.set(LIVENESS, health_pb2.HealthCheckResponse.SERVING)
        await self.update(runtime)

    async def update(self, runtime: Runtime) -> None:
        for name in self._names:
            down = runtime.journal.outage or runtime.scheduler.draining
            statuses = health_pb2.HealthCheckResponse
            await self.servicer.set(name, statuses.NOT_SERVING if down else statuses.SERVING)
