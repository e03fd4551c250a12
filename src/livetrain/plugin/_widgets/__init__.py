"""The parts of the dock. They draw the workbench and call it, and keep no state of their own."""
