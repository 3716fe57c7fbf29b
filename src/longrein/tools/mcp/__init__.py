"""Tools from MCP servers. Only `connection`, `link` and `offer` import the `mcp` package."""
