"""Counters wrap on the wire. Inside the model they are plain integers that only grow."""

PSN_MASK = (1 << 24) - 1
MASK_16 = (1 << 16) - 1
MASK_32 = (1 << 32) - 1
MASK_64 = (1 << 64) - 1


def signed(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def unwrap(value: int, near: int, bits: int = 24) -> int:
    """The integer closest to `near` whose low bits are those of `value`."""
    return near + signed(value - near, bits)


def trailing_ones(bits: int) -> int:
    return (~bits & bits + 1).bit_length() - 1
