"""A data set as a program takes it."""

from ._axes import sized_for
from ._examples import Data, Examples, as_arrays, check_numeric, check_present, fixed_batch_size
from ._facts import WHOLE, Facts, array_facts, differences, digest, interface_facts, op_facts
from ._reading import parts, prefetched
from ._sources import USUAL_TARGETS, Model, input_sources, sole, target_name, traced
