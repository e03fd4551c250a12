"""Where a project's images come from: a folder, or the viewer."""
