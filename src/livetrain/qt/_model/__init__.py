"""What the panel shows, worked out with no Qt."""
