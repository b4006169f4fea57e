"""Engines write replies. They know nothing of gRPC or the database."""
