"""The network, and the settings that it is built from."""
