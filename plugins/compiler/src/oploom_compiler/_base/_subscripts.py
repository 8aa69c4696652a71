"""The subscripts of `contract`, which its shape rule has already checked."""


def split_subscripts(subscripts: str) -> list[str]:
    """The labels of the left operand, of the right one and of the output."""
    return subscripts.replace("->", ",").split(",")
