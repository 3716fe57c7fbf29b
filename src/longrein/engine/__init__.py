"""The engine performs what the core decides. Start reading at `loop.py`."""
