"""Gradient inversion and MMD, for defences and attacks."""
