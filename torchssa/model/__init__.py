"""Reaction networks as plain immutable data. Nothing here knows a solver or a file."""
