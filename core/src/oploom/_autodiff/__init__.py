"""Adding the ops that compute gradients."""

from ._backward import append_backward
from ._expanding import expanded
from ._grad_makers import EmptyGradOpMaker, GradOpDescMakerBase
from ._recomputing import marked
