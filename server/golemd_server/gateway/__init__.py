"""Joins chat apps to a golemd server, as a plain client of its gRPC API."""
