"""Talking to models: providers, the wire format, and what to do when a call fails."""
