"""Attacks that aim at chosen answers."""
