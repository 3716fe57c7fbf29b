"""Tools: how a function becomes one, and the built-in ones."""
