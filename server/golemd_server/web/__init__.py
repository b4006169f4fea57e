"""The web door: the API over Connect and gRPC-Web, and the console. It needs the `web` extra."""
