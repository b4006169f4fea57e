"""Admits turns, runs each through its engine, and recovers those whose owner is gone."""
