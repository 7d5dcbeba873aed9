"""The round, written once, with its sampling and its checks."""
