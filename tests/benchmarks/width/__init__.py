"""Times what the comparison with peers does not, small and at ten times the size."""
