"""From a model, its data and the options to the programs that take a step."""

from ._batches import Batches
from ._losses import LOSSES, Loss
from ._objective import Objective, objective_of
from ._options import Options
from ._steps import SplitSteps, Steps, WholeSteps
from ._summary import summary
