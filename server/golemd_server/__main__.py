"""`python -m golemd_server` is the `golemd` command."""

from golemd_server.cli import main

main()
