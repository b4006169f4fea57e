"""Tools that golemd runs itself."""
