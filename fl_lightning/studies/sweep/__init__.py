"""Runs a study's cells."""
