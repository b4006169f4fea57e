"""Three replicas on one PostgreSQL, hit by seeded faults while clients use them."""

import os

# gRPC's fork handlers can crash a replica between its fork and its exec.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
