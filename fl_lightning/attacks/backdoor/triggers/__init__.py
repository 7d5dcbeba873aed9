"""What makes a backdoored model give the target label."""
