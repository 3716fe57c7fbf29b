"""Chat services as a door: a small protocol, a hub that speaks it, and an adapter for each service."""
