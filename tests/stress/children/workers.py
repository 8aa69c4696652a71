"""Draws in workers of every kind, and prints them as JSON. The arguments are a scenario and a start method."""

import json
import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import oploom as ol
import oploom_math as xp

warnings.filterwarnings("ignore", ".* use of fork", DeprecationWarning)
if "SEED_AT_TOP" in os.environ:  # A spawned worker runs this line again.
    ol.seed(7)


@ol.jit
def noise():
    return xp.random.uniform(2)


def noisy():
    return xp.random.uniform(2) + 0 * ol.parameter("w", lambda rng: rng.random(2, "f"))


def draws(executor, program):
    """Each way to draw, and then what all workers share."""
    fresh = ol.trace(noisy)
    outputs = [executor.run(program)["out"], ol.Executor().run(fresh)["out"]]
    drawn = [value.tolist() for value in (xp.random.uniform(2), noise(), *outputs)]
    return {"drawn": drawn, "shared": [ol.get_seed(), int(fresh.state["random.seed"]), fresh.state["w"].tolist()]}


def send(pipe, work, *args):
    pipe.send(work(*args))


def in_worker(method, work, *args, before_start=tuple):
    context = multiprocessing.get_context(method)
    mine, theirs = context.Pipe()
    process = context.Process(target=send, args=(theirs, work, *args))
    before_start()
    process.start()
    theirs.close()
    result = mine.recv()
    process.join()
    return result


def in_fork(_, work, *args):
    mine, theirs = multiprocessing.Pipe()
    if not (child := os.fork()):
        try:
            send(theirs, work, *args)
        finally:
            os._exit(0)
    theirs.close()
    os.waitpid(child, 0)
    return mine.recv()


def seeded_draws():
    ol.seed(5)
    return draws(ol.Executor(), ol.trace(noisy))


def family(method):
    """Twice from one seed: two children, a grandchild, and the parent."""
    start, rounds = in_fork if method == "os" else in_worker, []
    for _ in range(2):
        ol.seed(7)
        args = ol.Executor(), ol.trace(noisy)
        args[0].run(args[1])
        workers = [start(method, draws, *args) for _ in range(2)] + [start(method, start, method, draws, *args)]
        rounds.append([*workers, draws(*args)])
    ol.seed(7)
    args = ol.Executor(), ol.trace(noisy)
    args[0].run(args[1])
    return {"rounds": rounds, "childless": draws(*args), "seeded": [start(method, seeded_draws), seeded_draws()]}


def one_draw(_=None):
    return [ol.get_seed(), *xp.random.uniform(2).tolist()]


def pools(method):
    context = multiprocessing.get_context(method)
    with context.Pool(1, maxtasksperchild=1) as pool:
        found = pool.map(one_draw, range(2), chunksize=1)
    with ProcessPoolExecutor(1, context) as pool:
        found += pool.map(one_draw, range(2))
    return [*found, one_draw()]


def seeded_late(method):
    return in_worker(method, one_draw, before_start=lambda: ol.seed(9))


def command(_):
    ol.seed(7)
    code = "import json, oploom, oploom_math as xp; print([oploom.get_seed(), *xp.random.uniform(2).tolist()])"
    theirs = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    ol.seed(0)
    return [theirs, one_draw()]


def trained():
    from oploom_nn import dropout, layers
    from oploom_train import fit

    def model(x, training):
        return layers.linear(dropout(x, 0.5, training=training), 2, name="fc")

    data = {"x": np.eye(8, dtype=np.float32), "labels": np.arange(8) % 2}
    return fit(model, data, loss="cross_entropy", epochs=2, batch_size=4).program.state["fc.weight"].tolist()


def fits(method):
    unseeded = trained()
    ol.seed(7)
    return [in_worker(method, trained), trained(), unseeded]


class Noise:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return one_draw()


def loader(method):
    from torch.utils.data import DataLoader

    warnings.filterwarnings("ignore", "This DataLoader will create")
    batches, rounds = DataLoader(Noise(), None, num_workers=2, multiprocessing_context=method), []
    for _ in range(2):
        ol.seed(7)
        rounds.append([item for _epoch in range(2) for item in batches])
    return rounds


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
