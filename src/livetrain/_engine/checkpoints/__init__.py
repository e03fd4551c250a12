"""What a run can go back to: one checkpoint, the ones that are kept, and saving them."""
