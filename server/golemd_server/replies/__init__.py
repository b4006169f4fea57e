"""Writes replies into the journal. Engines and outside workers both come through here."""
