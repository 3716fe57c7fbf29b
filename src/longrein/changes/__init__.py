"""Change sets: the one mechanism for conflicts, apply and undo, and the folder as its target."""
