"""Arrays with the same values, held in memory in other ways."""

import numpy as np


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def read_only(array):
    array.flags.writeable = False
    return array
