"""Inspecting single steps, for the faults that raise nothing."""
