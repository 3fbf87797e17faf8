"""What an operator sets: `models` reads models.yaml, and `settings` holds the flags."""
