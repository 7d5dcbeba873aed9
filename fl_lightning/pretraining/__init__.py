"""Trains the default defence's policy on recorded rounds."""
