"""The golemd client."""
