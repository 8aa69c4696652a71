"""Running blocks and programs: operators, devices, plans and the executor."""

from ._cases import ByShapes, Cases
from ._device import NUMPY, Device, get_device, make_plan, make_planner, resolve_device
from ._eager import run_eagerly
from ._executor import Executor
from ._feeds import bind_sizes, lost_in_cast
from ._operator import NOP, CompositeOperator, KernelOperator, OperatorBase
from ._plan_cache import PlanCache, Tally
from ._profile import Profile
from ._staging import Plan, Planner
