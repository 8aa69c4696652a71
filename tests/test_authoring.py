"""Scaffolding, checking, typing and seeing inside."""

import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom_activations import softplus

MODEL = r"""
import numpy as np
import oploom as ol
import oploom_math as xp

def model(x):
    w = ol.parameter('<b>"w\\N', np.ones((3, 3), np.float32))
    last, _ = xp.scan(lambda h, row: (xp.tanh(h @ w + row), None), xp.zeros(3, dtype=x.dtype), x)
    return {"loss": xp.sum(last)}
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.py").write_text(MODEL)
    np.savez(tmp_path / "data.npz", x=np.ones((5, 3), np.float32))
    return "net.py:model", "data.npz"


def test_new_writes_a_package_and_refuses_to_harm_anything(cli, tmp_path):
    assert "pip install -e ./oploom-my-ops" in cli("new", "oploom-My_Ops")
    assert 'my_ops = "oploom_my_ops"' in (tmp_path / "oploom-my-ops" / "pyproject.toml").read_text()
    for name, message in [
        ("my-ops", "File exists"),
        ("math", "is taken"),
        ("../up", "ASCII letters"),
        ("3d", "letter"),
    ]:
        cli("new", name, fails=message)


def test_check_reports_each_op_and_device(cli):
    assert cli("check", "snake", "--device", "cpu").splitlines() == [
        "ok     snake.snake on cpu",
        "ok     snake.snake_beta on cpu",
        "26 passed, 0 failed",
    ]
    cli("check", "snak", fails="Did you mean 'snake'")
    cli("check", "compiler", fails="no ops to check")


def test_show_prints_the_backward_pass_and_the_fused_plan(cli, model):
    assert "reverse=True" in cli("show", *model, "--backward")
    plan = cli("show", *model, "--plan")
    assert re.search(
        r"scan of 5 steps:\n  product \[1,1,3\] @ \[1,3,3\] add, tanh.*\n +from net.py:8 \(math.matmul\)", plan
    )


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_show_draws_a_program_and_names_stay_text(cli, model, tmp_path):
    cli("show", *model, "--backward", "--svg", "net.svg")
    labels = {
        element.text for element in ElementTree.parse(tmp_path / "net.svg").iter() if element.tag.endswith("text")
    }
    assert {'<b>"w\\N', "math.tanh", "loss"} <= labels


def test_a_profile_gives_each_kernels_calls_ops_and_lines(device):
    opaque = ol.kernel("x[n] -> out[n]", name="opaque")(lambda x: x)
    run = ol.jit(lambda x: softplus(opaque(x)), device)
    with ol.Profile() as profile:
        results = [run(np.zeros(9)) for _ in range(3)]
    run(np.zeros(9))
    assert np.allclose(results, np.log(2))
    assert [timing.calls for timing in profile.timings] == [3, 3]
    assert all(__file__ in timing.origins[0] and timing.seconds > 0 for timing in profile.timings)
    assert "activations.softplus" in str(profile)
    assert "local.opaque" in str(profile)


def test_debug_prints_plans_and_then_code(run_python, model):
    first, second = (
        run_python("-m", "oploom", "run", *model, "--profile", OPLOOM_DEBUG=level).stderr for level in "12"
    )
    assert "plan for cpu:" in first
    assert re.search(r"% +5  product", first)
    assert ("define void @kernel" in first, "define void @kernel" in second) == (False, True)


def test_check_nan_names_the_first_op_to_make_one(device, monkeypatch):
    def step(total, x):
        return total + xp.log(x), None

    monkeypatch.setenv("OPLOOM_CHECK_NAN", "1")
    run = ol.jit(lambda x: xp.exp(xp.scan(step, xp.logaddexp(np.inf, np.inf), x)[0]), device)
    assert run(np.ones(2)) == np.inf  # the NaN inside logaddexp is masked on purpose
    with pytest.raises(
        ol.OploomError, match=rf"made a NaN.*\n  in math.log(.|\n)*:{step.__code__.co_firstlineno + 1}$"
    ):
        run(np.array([1.0, -1]))


def test_mypy_sees_the_real_signatures_of_plugin_ops(run_python, tmp_path):
    (tmp_path / "user.py").write_text(
        "import numpy as np, oploom as ol, oploom_math as xp\n"
        "from oploom_activations import softplus\n"
        "from oploom_nn import linear\n"
        "def f(x: ol.Var) -> ol.Var:\n"
        "    softplus(np.ones(3), beta=2.0)\n"
        "    xp.contract(x, x, subscripts='i,i->')\n"
        "    softplus(x, beta='2')\n"
        "    softplus(x, betta=2)\n"
        "    xp.contract(x, x, subscripts=3)\n"
        "    linear(x)\n"
        "    return linear(x, np.ones((2, 2)), bias=x)\n"
    )
    report = run_python("-m", "mypy", "user.py", check=False).stdout
    assert sorted(set(re.findall(r"user.py:(\d+): error", report)), key=int) == ["7", "8", "9", "10"]
    assert re.search(r"\(x: Var, \*, beta: float = \.\.\.\) -> Var", report.replace("self, ", ""))
