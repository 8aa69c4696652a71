"""What every random program goes through. It is traced once, and `numpy` gives the values to expect."""

import importlib.util

import numpy as np
import pytest

import oploom as ol
from oploom.dtypes import is_complex, is_narrow
from oploom_compiler import schedule_primitives
from oploom_cpu import _variants
from plugins.cpu.tests import guards, variants

HAS_ONNX = all(map(importlib.util.find_spec, ["oploom_onnx", "onnxruntime"]))
_SMOOTH_TOLERANCE = 1e-9
_ULPS = 8
_NOT_IN_ONNX = {f"math.{name}" for name in ["eig", "eigh", "eigvalsh", "pinv", "qr", "svd", "svdvals"]}


def ops_in(block):
    """Each op at any depth, with its block and that depth."""
    for op in block.ops:
        yield op, block, 0
        for inner in (value for value in op.attrs.values() if isinstance(value, ol.BlockDesc)):
            yield from ((found, owner, depth + 1) for found, owner, depth in ops_in(inner))


@np.errstate(all="ignore")
def _assert_rounded_alike(name, actual, expected, in_onnx_runtime):
    info, function = np.finfo(expected.dtype), name.rpartition("_")[2]
    margin = float(info.tiny)
    if in_onnx_runtime and expected.dtype == np.float64 and function in ("sin", "cos", "tan"):
        # Near their zeros, ONNX Runtime 1.32's Sin and Cos of float64 are as if the angle were off by up to 4e-16.
        margin = 4 * info.eps * (1 + np.nan_to_num(expected) ** 2 if function == "tan" else 1)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    wrong = ~np.isclose(actual, expected, _ULPS * info.eps, margin, equal_nan=True)
    assert not wrong.any(), f"{name} is {actual[wrong]!r}, not {expected[wrong]!r}"


class Trial:
    """A program runs twice if that can differ: with its new state, or at another size."""

    def __init__(self, case):
        self.case, self.program = case, case.traced()
        self.live = self.program.prune()
        self.symbolic = "batched" in dict(case.steps)
        self.steps = set()  # the kinds that `cpu` made of it
        self.imports = case.seed % 4 == 0
        self.feeds = [case.arrays(run)[1] for run in range(1 + (case.updates or self.symbolic))]

    def check(self, folder):
        """Returns the names of the checks that applied."""
        self.numpy = ol.Executor("numpy")
        self.expected = self._runs(self.program, self.numpy)
        self.on_cpu()
        self.through_a_file(folder / "program.oploom")
        done = ["cpu", "file"] + ["guard zones"] * guards.AVAILABLE
        if self.symbolic:
            self.with_known_sizes()
            done.append("known sizes")
        for order in range(1, self.case.order + 1):
            self.against_finite_differences(f"loss{order}")
            done.append(f"differences {order}")
        if HAS_ONNX and (names := self._outputs_for_onnx()):
            self.through_onnx(names, folder / "program.onnx")
            done += ["onnx"] + ["import"] * self.imports
        return done

    def _runs(self, program, executor):
        """The results of each run, and then the state after each."""
        runs, states = [], []
        for feed in self.feeds:
            runs.append(executor.run(program, feed))
            if self.case.updates and (self.case.kind == "Smooth" or feed is self.feeds[-1]):
                states.append({"w": executor.scope["w"]})
                if executor is not self.numpy:  # Fed back, one run's rounding could grow without bound in the next.
                    executor.scope.update(self.expected[len(self.feeds) + len(states) - 1])
        return runs + states

    def _assert_agree(self, actual, expected, in_onnx_runtime=False):
        for run, wanted in zip(actual, expected, strict=True):
            assert list(run) == list(wanted)
            for name, value in wanted.items():
                if name.startswith("rounded"):
                    _assert_rounded_alike(name, run[name], value, in_onnx_runtime)
                elif self.case.kind == "Smooth":
                    assert np.isfinite(value).all(), name
                    atol = _SMOOTH_TOLERANCE * np.abs(value).max(initial=1)
                    np.testing.assert_allclose(run[name], value, 0, atol, err_msg=name, strict=True)
                else:
                    np.testing.assert_array_equal(run[name], value, err_msg=name, strict=True)

    def on_cpu(self):
        seed = self.case.seed
        rng = np.random.default_rng([seed, len(self.case.steps)])
        with pytest.MonkeyPatch.context() as patch:
            guards.put_up_guards(patch)
            patch.setattr(_variants, "schedule_primitives", self._noted_schedule)
            if rng.random() < 0.25:
                variants.resize_vectors(patch, list(variants.VECTORS.values())[rng.integers(1, 4)])
            if rng.random() < 0.4:
                variants.lower_limits(patch, seed)
            self._assert_agree(self._runs(self.program, ol.Executor("cpu")), self.expected)

    def _noted_schedule(self, *args):
        made = schedule_primitives(*args)
        for part in filter(None, [made, made.setup]):
            self.steps |= {type(getattr(step, "kernel", step)).__name__ for _, step in guards.steps_of(part)}
        return made

    def through_a_file(self, path):
        ol.save(self.program, path, self.program.state)
        loaded = ol.load(path)
        assert str(loaded) == str(self.program)
        np.testing.assert_equal(ol.Executor("numpy").run(loaded, self.feeds[0]), self.expected[0])

    def with_known_sizes(self):
        """Symbolic sizes give what numbers do."""
        self._assert_agree([ol.Executor("numpy").run(self.case.traced(False), self.feeds[0])], self.expected[:1])

    def against_finite_differences(self, loss):
        """Along a random direction for each variable. Where a step crosses a kink, a shorter one is tried."""
        rng, point = np.random.default_rng(0), {"w": self.program.state["w"], **self.feeds[0]}

        def loss_at(name, change):
            feed = point | {name: np.asarray(point[name] + change)}
            scope = ol.Scope({"w": feed.pop("w")})
            return self.numpy.run(self.program, feed, loss, scope=scope, updates=False)[loss]

        terms = sum(value.size for value in self.expected[0].values())
        noise = 16 * np.finfo(float).eps * (abs(self.expected[0][loss]) + terms)
        for name, value in point.items():
            direction = rng.standard_normal(value.shape)
            slopes, tried = self.expected[0][f"{loss}_by_{name}"] * direction, []
            for step in (1e-6, 1e-7, 1e-8, 1e-9):
                tried.append((loss_at(name, step * direction) - loss_at(name, -step * direction)) / (2 * step))
                if abs(tried[-1] - slopes.sum()) <= 1e-6 * np.abs(slopes).sum() + noise / 1e-6:
                    break
            else:
                raise AssertionError(f"the slope of {loss} along {name} is {slopes.sum()}; differences give {tried}")

    def _outputs_for_onnx(self):
        """ONNX Runtime keeps narrow floats in float32 between ops, which is more accurate but not the same."""

        def is_left_out(op, block, depth):
            specs = list(map(block.spec, op.input_vars + op.output_vars))
            in_control_flow = depth or op.type in ("math.scan", "math.cond", "math.while_loop")
            return (
                any(map(is_narrow, specs))
                or op.type in _NOT_IN_ONNX
                or (in_control_flow and any(map(is_complex, specs)))
            )

        def suits(program):
            narrow = any(is_narrow(var.spec) for var in program.block.vars.values())
            return not narrow and not any(is_left_out(*found) for found in ops_in(program.block))

        if suits(self.live):
            return list(self.program.outputs)
        return [name for name in self.program.outputs if suits(self.program.prune(name, updates=False))]

    def through_onnx(self, names, path):
        import onnx
        import onnxruntime

        program = self.program.prune(names, updates=False)
        ol.save(program, path, program.state)
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        # Its constant folding can crash the process on a branch inside a branch.
        owners = [op for op, _, _ in ops_in(program.block) if op.type in ("math.cond", "math.while_loop")]
        off = ["ConstantFolding"] * (len(owners) > 1)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], disabled_optimizers=off)
        imported = ol.load(path) if self.imports else None
        for feed, run in zip(self.feeds[: 1 if self.case.updates else 2], self.expected, strict=False):
            feed = {name: feed[name].copy() for name in program.inputs}
            expected = [{name: run[name] for name in names}]
            self._assert_agree([dict(zip(names, session.run(None, feed), strict=True))], expected, True)
            if imported:
                self._assert_agree([ol.Executor("numpy").run(imported, feed)], expected)
