"""Runs a program for the length of a block."""

import asyncio
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def running(*command, **options):
    process = await asyncio.create_subprocess_exec(*map(str, command), **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
