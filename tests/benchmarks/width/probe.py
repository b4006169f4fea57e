"""Asks a server for its health until a line comes in, then prints the slowest answer."""

import select
import sys
import time

import grpc

if __name__ == "__main__":
    with grpc.insecure_channel(sys.argv[1]) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        check(b"")
        print(flush=True)
        slowest = 0
        while not select.select([sys.stdin], [], [], 0.01)[0]:
            began = time.monotonic()
            check(b"")
            slowest = max(slowest, time.monotonic() - began)
        print(slowest)
