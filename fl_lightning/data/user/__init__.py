"""Readers of users' own files. Each reads what its owner meant, or refuses."""
