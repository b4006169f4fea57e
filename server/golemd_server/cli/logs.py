"""Sets up the process's log, on standard error."""

import logging


def configure_logging(level: int = logging.INFO) -> None:
    """`level` is golemd's own. Libraries log from WARNING up, since below it they quote URLs."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("golemd_server").setLevel(level)
