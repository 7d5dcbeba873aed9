"""Trains the published agent on recorded episodes."""
