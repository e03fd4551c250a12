"""Seeing a thread's torch calls and ops, and reading autograd's graph."""
