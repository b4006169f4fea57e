"""Asks a server for its health every 10 ms. A line in gets the slowest answer since the last."""

import select
import sys
import time
from contextlib import suppress

import grpc

if __name__ == "__main__":
    with grpc.insecure_channel(sys.argv[1]) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        check(b"")
        slowest = 0
        while True:
            print(slowest * 1e3, end="\0", flush=True)
            slowest = 0
            while not select.select([sys.stdin], [], [], 0.01)[0]:
                began = time.monotonic()
                with suppress(grpc.RpcError):  # The server may be stopped first.
                    check(b"")
                slowest = max(slowest, time.monotonic() - began)
            if not sys.stdin.readline():
                break
