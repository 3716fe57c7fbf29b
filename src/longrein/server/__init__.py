"""The HTTP door: `create_app` gives an ASGI application to serve or to mount."""

from longrein.server.app import create_app

__all__ = ["create_app"]
