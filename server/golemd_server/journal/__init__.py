"""The store. A session is an append-only journal of events, committed in groups."""
