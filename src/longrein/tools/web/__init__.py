"""Reading pages and searching. Only `toolset` and `addresses` are loaded before a tool is called."""
