"""golemd as a library."""
