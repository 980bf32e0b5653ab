"""Q-networks over sets, as pure functions of their weights."""
