"""Running a command on the staged view, confined, and staging what it changed."""
