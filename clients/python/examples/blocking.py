"""Asks one question, with no event loop: python blocking.py ADDRESS MESSAGE"""

import sys

from golemd import BlockingClient

with BlockingClient(sys.argv[1]) as client:
    print(client.ask(sys.argv[2], "example"))
