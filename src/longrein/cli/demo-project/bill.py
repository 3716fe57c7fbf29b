"""Splitting a restaurant bill."""


def split(cents: int, people: int) -> list[int]:
    """Each person's share, in cents."""
    if people < 1:
        raise ValueError("someone has to pay")
    return [cents // people] * people
