"""Three replicas on one PostgreSQL, hit by seeded faults while clients use them."""
