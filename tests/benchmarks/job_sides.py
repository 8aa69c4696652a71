"""The work of each whole job, as a plain function whose `side` is "oploom" or the peer. To profile one:

    cd tests/benchmarks && python -c "import cProfile, job_sides; cProfile.run('job_sides.finetuning(count=5)')"

Each returns a `Record` of its steps.
"""

import dataclasses
import importlib
import time

import job_inputs
import numpy as np
from models import LEARNING_RATE, real_models, runtime_session, summarised
from turns import peak_megabytes

PROMPT = 16  # tokens
LAYERS, CACHE_HEADS, HEAD_WIDTH = 30, 3, 64  # of SmolLM2
WARM_UP = (198, 199, 301)  # lengths for the op inside PyTorch, around those that are timed


@dataclasses.dataclass
class Record:
    """The time to load; and for each step its time, some numbers of its result, and the peak memory so far."""

    load_s: float
    step_s: list = dataclasses.field(default_factory=list)
    samples: list = dataclasses.field(default_factory=list)
    peak_mb: list = dataclasses.field(default_factory=list)


def _sample(array):
    """Evenly spaced elements, and the largest of each stretch, since probabilities are nearly all 0."""
    flat = np.ravel(array)
    starts = np.arange(0, flat.size, flat.size // 500 + 1)
    return np.concatenate([flat[starts], np.maximum.reduceat(flat, starts)])


def recorded(load, feeds):
    """`load()` gives the step, which takes a feed and returns a list of arrays."""
    started = time.perf_counter()
    step = load()
    record = Record(time.perf_counter() - started)
    for feed in feeds:
        started = time.perf_counter()
        results = step(feed)
        record.step_s.append(time.perf_counter() - started)
        record.samples.append([_sample(result) for result in results])
        record.peak_mb.append(peak_megabytes())
        del results  # The next step may reuse their memory.
    return record


def _import(*names):
    """Both sides import before the clock starts, and oploom would leave its plugins until their first use."""
    return [importlib.import_module(name) for name in names]


def inference(side, model, inputs=None):
    """A function that loads the model, and gives a function from a feed to the list of outputs."""
    file = real_models.path(f"{model}.onnx")
    if side == "oploom":
        ol, oploom_onnx, *_ = _import("oploom", "oploom_onnx", "oploom_cpu._device")
    else:
        _import("onnxruntime")

    def load():
        if side != "oploom":
            session = runtime_session(file)
            return lambda feed: session.run(None, feed)
        program, executor = oploom_onnx.load(file, inputs=inputs), ol.Executor("cpu")
        return lambda feed: list(executor.run(program, feed).values())

    return load


# Both train every weight with Adam, on the mean cross-entropy, with dropout off as it is in the file.


def _oploom_training(model):
    file = real_models.path(f"{model}.onnx")
    ol, nn, train, *_ = _import("oploom", "oploom_nn", "oploom_train", "oploom_onnx", "oploom_cpu._device")

    def load():
        program, executor = ol.load(file), ol.Executor("cpu")
        with program.edit():
            logits = program.var("logits")
            loss = nn.cross_entropy(logits, program.add_input("labels", ol.Spec(logits.shape[:-1], np.int64)))
            train.Adam(LEARNING_RATE).minimize(loss)
        program.outputs = {"loss": loss.name}
        return lambda feed: [float(executor.run(program, feed)["loss"])]

    return load


def _torch_training(model):
    torch, pretrained_models = _import("torch", "pretrained_models")

    def load():
        module = pretrained_models.build(model)
        optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)

        def step(feed):
            *inputs, labels = (torch.from_numpy(feed[name]) for name in (*module.inputs, "labels"))
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(module(*inputs).flatten(0, -2), labels.flatten())
            loss.backward()
            optimizer.step()
            return [loss.item()]

        return step

    return load


def calls(side="oploom", model="distilbert", shapes=((1, 32),)):
    """Load a model, and call it at each shape."""
    return recorded(inference(side, model), (job_inputs.feed(model, shape) for shape in shapes))


def training(side="oploom", model="distilbert", shapes=((8, 64),)):
    """Load a model, and take a step of Adam at each shape."""
    load = (_oploom_training if side == "oploom" else _torch_training)(model)
    return recorded(load, (job_inputs.batch(model, shape) for shape in shapes))


def new_length(side="oploom", count=20):
    """DistilBERT at 1x32 and then at 1x33: a first call and `count` more at each."""
    return calls(side, "distilbert", [(1, length) for length in (32, 33) for _ in range(1 + count)])


def finetuning(side="oploom", count=40):
    """DistilBERT on batches of 2, with lengths from 16 to 80."""
    return training(side, "distilbert", [(2, length) for length in job_inputs.distinct(range(16, 81), count)])


def ocr(side="oploom", model="ocr_detector", count=200):
    """The detector or the recogniser, on images of different sizes."""
    return calls(side, model, job_inputs.ocr_shapes(model, count))


def decoding(side="oploom", count=40, model="smollm2_decoder"):
    """SmolLM2 on a prompt, a first token, and `count` more. The tokens are given, so that both sides see the same."""
    load_model, ids = inference(side, model), job_inputs.tokens((1, PROMPT + 1 + count))["input_ids"]
    names = [f"past.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]

    def load():
        run, past = load_model(), dict.fromkeys(names, np.zeros((1, CACHE_HEADS, 0, HEAD_WIDTH), np.float32))

        def step(new):
            mask = np.ones((1, past[names[0]].shape[2] + new.shape[1]), np.int64)
            logits, *present = run({"input_ids": new, "attention_mask": mask, **past})
            past.update(zip(names, present, strict=True))
            return [logits]

        return step

    return recorded(load, np.split(ids, range(PROMPT, ids.shape[1]), axis=1))


def inside_torch(side="oploom", count=100):
    """Four Linear layers, each followed by snake, forward and backward at the lengths of `WARM_UP` and `count` more."""
    torch, from_torch = _import("torch", "from_torch")
    torch.manual_seed(0)
    layers = [(torch.nn.Linear(64, 64), (torch.rand(64) + 0.5).requires_grad_()) for _ in range(4)]
    parameters = [parameter for linear, alpha in layers for parameter in (*linear.parameters(), alpha)]

    def load():
        op = from_torch.custom_op(from_torch.snake) if side == "oploom" else from_torch.eager_snake

        def step(x):
            for linear, alpha in layers:
                x = op(linear(x), alpha)
            return [part.numpy() for part in (x.detach(), *torch.autograd.grad(x.sum(), parameters))]

        return step

    lengths = [*WARM_UP, *job_inputs.distinct(range(200, 301), count)]
    return recorded(load, (torch.randn(8, length, 64) for length in lengths))


def steady(model, shape, fixed):
    """For a `Contender`: calls at one shape, of the program with symbolic sizes or of one with its sizes fixed.

    The former meets another shape first, so that its plan cannot be one that was made for this shape.
    """
    feed = job_inputs.feed(model, shape)
    specs = {name: f"{x.dtype}[{','.join(map(str, x.shape))}]" for name, x in feed.items()}
    load = inference("oploom", model, specs if fixed else None)

    def prepare():
        run = load()
        if not fixed:
            run(job_inputs.feed(model, (*shape[:-1], shape[-1] + 32)))
        return summarised(lambda: run(feed)[0])

    return prepare
