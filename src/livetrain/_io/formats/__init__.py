"""One module for each kind of file. Each says what a file holds, and interprets nothing."""
