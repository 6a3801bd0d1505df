"""What a policy is worth: estimates from logs, and rollouts."""
