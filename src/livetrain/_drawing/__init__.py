"""What the user draws on an image, and what that does to a result. No torch."""
