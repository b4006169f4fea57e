"""The gRPC edge. Nothing below it imports grpc."""

import os

# gRPC's fork handlers can crash a child between fork and exec, and no child of ours uses gRPC.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
