"""Text from a cluster, made unable to move the cursor, forge a line or reorder what is round it."""


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
