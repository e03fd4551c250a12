"""Close looks at single steps, for the faults that raise nothing."""
