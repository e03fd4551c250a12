"""What exists only so that the runs, models and projects of earlier releases still open."""
