"""One file for each kind of fault: how it is found, and what its report says."""
