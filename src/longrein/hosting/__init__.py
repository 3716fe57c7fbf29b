"""What the doors share in a process that stays: users, conversations, decisions and the chat commands."""
