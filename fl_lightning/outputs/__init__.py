"""What a run leaves behind: its folder, its totals and its exported network."""
