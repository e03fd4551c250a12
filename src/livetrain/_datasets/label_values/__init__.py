"""Reading labels as they were meant, where their stored values would mislead."""
