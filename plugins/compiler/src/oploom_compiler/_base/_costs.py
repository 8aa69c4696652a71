"""What each scalar function costs, in simple vector instructions for each element."""

_SLOW_FUNCTIONS = {
    "divide": 4,
    "sqrt": 5,
    "exp": 14,
    "expm1": 18,
    "floor_divide": 60,
    "remainder": 60,
    "pow": 100,
    "random_bits": 100,
}
_FAST_FUNCTIONS = frozenset(
    "add subtract multiply fma negative abs sign floor ceil rint maximum minimum where astype copy copysign equal "  # noqa: SIM905
    "not_equal less less_equal bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift "
    "bitwise_right_shift".split()
)
_OTHER_FUNCTION = 24


def function_cost(function: str) -> int:
    return 1 if function in _FAST_FUNCTIONS else _SLOW_FUNCTIONS.get(function, _OTHER_FUNCTION)
