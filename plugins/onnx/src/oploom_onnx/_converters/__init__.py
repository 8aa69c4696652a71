"""The built-in converters, by family. Importing a module adds its own to the table."""

from . import _branches, _loops  # noqa: F401
from ._layers import _convolution, _detection, _norms, _pooling, _quantization, _recurrent, _resize  # noqa: F401
from ._math import _activations, _elementwise, _linear, _random, _reductions, _signal, _text  # noqa: F401
from ._tensors import _gathering, _scattering, _sequences, _shapes, _slicing  # noqa: F401
