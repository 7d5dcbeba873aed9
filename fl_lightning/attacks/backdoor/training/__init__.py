"""How attackers train a backdoor in."""
