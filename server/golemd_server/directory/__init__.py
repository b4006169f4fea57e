"""The assistant directory: golem.yaml, .env, skills and instructions."""
