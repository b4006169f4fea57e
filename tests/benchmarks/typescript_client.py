"""CPU per event of the TypeScript chat beside the bare stub, and of a long Conversation."""

import uvloop

from tests.clients.languages.cost import project_and_address, report


async def main():
    with project_and_address("typescript") as (project, address):
        await report(project, address, base="bare stub", target=1.25)
        await report(project, "conversation", base="10 messages", target=3)


if __name__ == "__main__":
    uvloop.run(main())
