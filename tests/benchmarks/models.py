"""The rows for real models: inference beside ONNX Runtime, and a step of fine-tuning beside PyTorch."""

import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
from rows import against_peers
from turns import Contender, take_turns

sys.path.append(str(Path(__file__).parents[1] / "helpers"))
import real_models

INFERENCE = {  # the file, the shape of its input, and the target
    "minilm": ("minilm.onnx", (8, 64), 1.0),
    "ocr_classifier": ("ocr_classifier.onnx", (8, 3, 48, 192), 0.8),
    "ocr_recogniser": ("ocr_recogniser.onnx", (1, 3, 48, 320), 0.8),
}
FINETUNING = {"minilm": ("minilm.onnx", (8, 64), 1.2), "resnet18": ("resnet18_torchscript.onnx", (8, 3, 224, 224), 1.2)}
INFERENCE_RUN, FINETUNING_STEP = "Inference, ms", "Fine-tuning step, ms"
LEARNING_RATE = 1e-5


def feed_of(shape):
    rng = np.random.default_rng(0)
    if len(shape) > 2:
        return {"x": rng.standard_normal(shape, np.float32)}
    ids = rng.integers(1000, 30000, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def summarised(run):
    """Only the first step is checked, so that the others time nothing but the model."""
    first = [True]
    return lambda _: float(np.square(run(), dtype=float).sum()) if first and first.pop() else run()


def oploom_inference(file, shape):
    import oploom as ol

    def prepare():
        program, executor, feed = ol.load(file), ol.Executor("cpu"), feed_of(shape)
        return summarised(lambda: next(iter(executor.run(program, feed).values())))

    return prepare


def runtime_session(file):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = int(os.environ.get("OPLOOM_NUM_THREADS") or len(os.sched_getaffinity(0)))
    return onnxruntime.InferenceSession(file, settings, providers=["CPUExecutionProvider"])


def runtime_inference(file, shape):
    importlib.import_module("onnxruntime")  # before the first step's clock starts

    def prepare():
        session, feed = runtime_session(file), feed_of(shape)
        return summarised(lambda: session.run(None, feed)[0])

    return prepare


# Both train every weight with Adam, on the cross-entropy of the logits or of the mean embedding. Dropout is off and
# batch norm uses its stored statistics, as they do in an inference file.


def oploom_finetuning(file, shape):
    import oploom as ol
    import oploom_math as xp
    import oploom_nn as nn
    from oploom_train import Adam

    def prepare():
        program, executor, feed = ol.load(file), ol.Executor("cpu"), feed_of(shape) | {"labels": np.arange(shape[0])}
        with program.edit():
            out = program.var(next(iter(program.outputs)))
            labels = program.add_input("labels", ol.Spec(out.shape[:1], np.int64))
            loss = nn.cross_entropy(xp.mean(out, axis=1) if out.ndim == 3 else out, labels)
            Adam(LEARNING_RATE).minimize(loss)
        program.outputs = {"loss": loss.name}
        return lambda _: float(executor.run(program, feed)["loss"])

    return prepare


def torch_finetuning(name, shape, compiled):
    import torch

    feed, labels = {key: torch.from_numpy(x) for key, x in feed_of(shape).items()}, torch.arange(shape[0])
    if name == "minilm":
        from transformers import AutoModel, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False).eval()
    else:
        import torch_models

        model = torch_models.build(name).to(memory_format=torch.channels_last)
        feed["x"] = feed["x"].contiguous(memory_format=torch.channels_last)

    def loss_of():
        out = model(**feed)
        return torch.nn.functional.cross_entropy(out[0].mean(1) if name == "minilm" else out, labels)

    def prepare():
        optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
        forward = torch.compile(loss_of) if compiled else loss_of

        def step(_):
            optimizer.zero_grad()
            loss = forward()
            loss.backward()
            optimizer.step()
            return loss.item()

        return step

    return prepare


def inference_rows(options):
    for name in options.chosen(INFERENCE):
        file, shape, target = INFERENCE[name]
        makers = {"oploom": "oploom_inference"}
        makers |= {"onnxruntime": "runtime_inference"} if importlib.util.find_spec("onnxruntime") else {}
        started = {label: Contender("models", f, real_models.path(file), shape).ready() for label, f in makers.items()}
        yield against_peers(INFERENCE_RUN, name, take_turns(name, started, options.rounds, options.seconds), target)


def finetuning_rows(options):
    for name in options.chosen(FINETUNING):
        file, shape, target = FINETUNING[name]
        started = {"oploom": Contender("models", "oploom_finetuning", real_models.path(file), shape).ready()}
        for label in (label for label in options.contenders if label.startswith("torch")):
            started[label] = Contender("models", "torch_finetuning", name, shape, label != "torch").ready()
        yield against_peers(FINETUNING_STEP, name, take_turns(name, started, options.rounds, options.seconds), target)
