"""Teach PaddleOCR's PP-OCRv4 recogniser to read handwritten digits, and score the written file in ONNX Runtime.

    python docs/examples/finetune_ocr.py $(python tests/real_models.py ocr_recogniser.onnx mnist_5k.npz) tuned.onnx

It needs oploom-onnx, oploom-ctc and onnxruntime. The digits are from MNIST, by LeCun, Cortes and Burges.
"""

import itertools
import sys

import numpy as np
import onnxruntime

import oploom as ol
import oploom_math as xp
from oploom_activations import log_softmax
from oploom_ctc import ctc_loss
from oploom_nn import resize
from oploom_train import Adam, fit, schedules

STEPS, BATCH, LENGTH = 300, 8, 4
LOGITS = "p2o.Add.277"  # the input of the final softmax, as `oploom show` prints it

if len(sys.argv) != 4:
    sys.exit(__doc__)
model_file, digits_file, tuned_file = sys.argv[1:]
with np.load(digits_file) as digits:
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
    best = np.concatenate([session.run(None, {"x": part})[0].argmax(-1) for part in np.array_split(lines, 50)])
    alphabet = characters(session)
    read = ["".join(alphabet[index] for index, _ in itertools.groupby(row)) for row in best]
    return np.mean([text == "".join(map(str, row)) for text, row in zip(read, truth, strict=True)])


test = strings(held_out, 1000)
original = onnxruntime.InferenceSession(model_file)
print(f"before {exactly_right(original, *test):.3f}", flush=True)

recogniser = ol.load(model_file)
up_to_logits = recogniser.prune(LOGITS)


def objective(x, targets):
    log_probs = xp.permute_dims(log_softmax(up_to_logits(x)[LOGITS]), (1, 0, 2))
    time, batch, _ = log_probs.shape
    return {"loss": ctc_loss(log_probs, targets, xp.full(batch, time), xp.full(batch, LENGTH))}


lines, truth = strings(training, STEPS * BATCH)
class_of_digit = np.array([characters(original).index(str(digit)) for digit in range(10)])
optimizer = Adam(2e-4, schedule=schedules.warmup(20, schedules.cosine(STEPS - 20)), max_grad_norm=5.0)
data = {"x": lines, "targets": class_of_digit[truth]}
result = fit(objective, data, optimizer=optimizer, epochs=1, batch_size=BATCH, progress=True)

ol.save(recogniser, tuned_file, result.program.state)  # the original graph, with the tuned weights
print(f"after {exactly_right(onnxruntime.InferenceSession(tuned_file), *test):.3f}")
