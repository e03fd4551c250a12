"""A package, so that pytest and the tests that borrow from it share one copy of each module."""
