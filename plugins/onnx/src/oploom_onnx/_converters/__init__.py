"""The built-in converters, by family. Importing a module adds its own to the table."""

from . import _branches, _loops
from ._layers import _convolution, _detection, _norms, _pooling, _quantization, _recurrent, _resize
from ._math import _activations, _elementwise, _linear, _random, _reductions, _signal, _text
from ._tensors import _gathering, _scattering, _sequences, _shapes, _slicing
