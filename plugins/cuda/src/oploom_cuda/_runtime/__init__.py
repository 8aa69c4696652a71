"""A schedule as commands on a stream, and the graphs that replay them."""

from ._assemble import Assembly
from ._bindings import ON_HOST, Bindings
from ._commands import FIRST_FREE, Run, run_all, with_graphs
from ._interrupts import ctrl_c_held, last_launches
