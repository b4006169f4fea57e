"""Logs, metrics and traces, read off the journal's commits. None holds message text."""
