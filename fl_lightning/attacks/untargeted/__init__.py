"""Attacks on the accuracy as a whole."""
