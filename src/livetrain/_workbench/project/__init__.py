"""A folder of images as a project. The work on it is kept in the user's data directory."""
