"""Teach PaddleOCR's PP-OCRv4 recogniser to read handwritten digits, and score the written file in ONNX Runtime.

    python docs/examples/finetune_ocr.py \\
        $(python tests/helpers/real_models.py ocr_recogniser.onnx mnist_5k.npz) tuned.onnx

It needs oploom-onnx, oploom-ctc and onnxruntime. The digits are from MNIST, by LeCun, Cortes and Burges.
"""

import argparse
import itertools

import numpy as np
import onnxruntime

import oploom as ol
import oploom_math as xp
from oploom_activations import log_softmax
from oploom_ctc import ctc_loss
from oploom_nn import resize
from oploom_train import Adam, fit, schedules

BATCH, LENGTH = 8, 4
LOGITS = "p2o.Add.277"  # the input of the final softmax, as `oploom show` prints it

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
for name in ("model", "digits", "tuned"):
    parser.add_argument(name)
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--scored", type=int, default=1000, help="how many strings to score")
args = parser.parse_args()
with np.load(args.digits) as digits:
    images, labels = digits["images"], digits["labels"]
rng = np.random.default_rng(0)
order = rng.permutation(len(images))
held_out, training = order[:1000], order[1000:]


def strings(pool, count):
    """Lines of dark digits from `pool` on white, 48 pixels high and scaled to -1..1; and what they say."""
    chosen = rng.choice(pool, (count, LENGTH))
    lines = np.concatenate([images[column, None, :, 4:24] for column in chosen.T], axis=-1)
    lines = resize(1 - lines.astype(np.float32) / 127.5, size=(48, 34 * LENGTH), mode="linear")
    return np.repeat(lines, 3, axis=1), labels[chosen]


def characters(session):
    """The text of each class. The first is CTC's blank."""
    return ["", *session.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]


def exactly_right(session, lines, truth):
    parts = np.split(lines, range(20, len(lines), 20))
    best = np.concatenate([session.run(None, {"x": part})[0].argmax(-1) for part in parts])
    alphabet = characters(session)
    read = ["".join(alphabet[index] for index, _ in itertools.groupby(row)) for row in best]
    return np.mean([text == "".join(map(str, row)) for text, row in zip(read, truth, strict=True)])


test = strings(held_out, args.scored)
original = onnxruntime.InferenceSession(args.model)
print(f"before {exactly_right(original, *test):.3f}", flush=True)

recogniser = ol.load(args.model)
up_to_logits = recogniser.prune(LOGITS)


def objective(x, targets):
    log_probs = xp.permute_dims(log_softmax(up_to_logits(x)[LOGITS]), (1, 0, 2))
    time, batch, _ = log_probs.shape
    return {"loss": ctc_loss(log_probs, targets, xp.full(batch, time), xp.full(batch, LENGTH))}


lines, truth = strings(training, args.steps * BATCH)
class_of_digit = np.array([characters(original).index(str(digit)) for digit in range(10)])
warmup = max(args.steps // 15, 1)
optimizer = Adam(2e-4, schedule=schedules.warmup(warmup, schedules.cosine(args.steps - warmup)), max_grad_norm=5.0)
data = {"x": lines, "targets": class_of_digit[truth]}
result = fit(objective, data, optimizer=optimizer, epochs=1, batch_size=BATCH, progress=True)

ol.save(recogniser, args.tuned, result.program.state)  # the original graph, with the tuned weights
print(f"after {exactly_right(onnxruntime.InferenceSession(args.tuned), *test):.3f}")
