"""What `headway checkpoint` does. It reads through the server's own readers, one tensor at a time."""
