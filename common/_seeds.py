"""A run's random streams, which all follow from its seed."""

import zlib

import numpy as np


def stream_seed(seed: int, stream: str, step: int = 0) -> int:
    """The seed of one named random stream at one step of a run. 31 bits, so environment i can add i to it."""
    return int(np.random.SeedSequence([zlib.crc32(stream.encode()), step, seed]).generate_state(1)[0] >> 1)
