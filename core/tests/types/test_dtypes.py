"""The table of dtypes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import oploom as ol
from oploom import dtypes


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_the_table_agrees_with_numpy(dtype):
    for holder in (dtype, dtype.type, dtype.name, np.zeros(1, dtype), ol.Spec((), dtype)):
        assert dtypes.kind_of(holder) == dtype.kind
        assert dtypes.is_float(holder) == np.issubdtype(dtype, np.floating)
        assert dtypes.is_integer(holder) == np.issubdtype(dtype, np.integer)
        assert dtypes.is_narrow(holder) == (dtype == np.float16)
        assert dtypes.computed_in(holder) == (np.float32 if dtype == np.float16 else dtype)
    with np.errstate(all="ignore"):
        some = np.array([-1e30, -1, 0, 1, 255, 1e30]).astype(dtype)
    low, high = np.array(dtypes.extremes(dtype), dtype)
    assert low <= some.min() < some.max() <= high


def test_a_new_dtype_is_one_row(tmp_path, run_python):
    """With no code generation, `cpu` runs the ops on it through their NumPy kernels."""
    pytest.importorskip("ml_dtypes")
    table = shutil.copytree(Path(ol.__file__).parent, tmp_path / "oploom") / "_types" / "_dtypes.py"
    row = '_TABLE = [Row("bfloat16", "f", "BF16", ml_dtypes.finfo, 3e-2, computed_in="float32"),'
    table.write_text(table.read_text("utf-8").replace("_TABLE = [", f"import ml_dtypes\n{row}"), "utf-8")
    run_python(
        code="""
        import numpy as np, oploom as ol, oploom_math as xp, oploom_nn as nn
        from oploom_activations import gelu
        from oploom_train import SGD

        x, w = np.random.default_rng(0).normal(size=(2, 4, 4)).astype("bfloat16")
        loss = lambda w, x: xp.mean(gelu(nn.linear(x, w)) ** 2) + xp.max(xp.cumulative_sum(w, axis=0))
        expected = ol.grad(loss)(w.astype("float32"), x.astype("float32"))
        for device in ("numpy", "cpu"):
            found = ol.grad(loss, device=device)(w, x)
            assert found.dtype == "bfloat16"
            np.testing.assert_allclose(found.astype("float32"), expected, atol=0.05)
            assert ol.jit(xp.sum, device)(np.ones(4096, "bfloat16")) == 4096

        def step(x):
            SGD(0.1).minimize(loss(ol.parameter("w", w), x))

        ol.save(ol.trace(step, x="bfloat16[4,4]"), "model.oploom")
        (executor := ol.Executor()).run(ol.load("model.oploom"), {"x": x})
        moved = w.astype("float32") - executor.scope["w"].astype("float32")
        np.testing.assert_allclose(moved, 0.1 * expected, atol=0.03)
        """
    )
