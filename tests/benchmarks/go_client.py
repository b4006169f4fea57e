"""CPU per event of the Go helpers, beside the bare stub."""

import uvloop

from tests.clients.languages.cost import project_and_address, report


async def main():
    with project_and_address("go") as (project, address):
        await report(project, address, base="bare stub", target=1.25)


if __name__ == "__main__":
    uvloop.run(main())
