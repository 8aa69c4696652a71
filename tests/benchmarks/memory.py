"""Peak memory, low-bit weights, and work that should be linear: `python tests/benchmarks/memory.py [JOBS]`.

Each side has new processes, and a figure is the median of the repeats. A peak is the process's largest resident size,
with an empty cache. A ratio is the peer's figure over oploom's, unless its table says otherwise.
"""

import statistics

import job_sides
import memory_sides
import rows
from comparing import EMPTY, RUNTIME, TORCH, Comparison, Run, command, milliseconds, peak
from models import real_models
from turns import in_new_process

LAST = peak(0)


def inference(options):
    for model in options.chosen("distilbert", "smollm2"):
        compared = Comparison(options, RUNTIME, job_sides.calls, model, [(1, 32), (1, 1), (2, 50)])
        yield compared.row("Inference, peak MiB", model, LAST)
        allowed = real_models.path(f"{model}.onnx").stat().st_size / 2**20 * 1.1 + 150
        values = {"oploom": compared.median(EMPTY, LAST), "allowed": allowed}
        yield rows.row(
            "That over the weights x 1.1, plus 150", model, values, values["oploom"] / allowed, 1, at_most=True
        )


def finetuning(options):
    shapes = {"distilbert": (8, 64), "smollm2": (1, 256)}
    for model in options.chosen(*shapes):
        compared = Comparison(options, TORCH, job_sides.training, model, [shapes[model]] * 3)
        yield compared.row("Fine-tuning, peak MiB", model, LAST, 1.33)
        yield compared.row("A step of it, ms", model, milliseconds(1))


def attention(options):
    for kind, lengths in [("softmax", (512, 1024, 2048, 4096, 8192)), ("capped", (1024, 2048, 4096))]:
        for length in lengths[: options.count]:
            compared, name = Comparison(options, TORCH, memory_sides.attention, length, kind, 6), f"{kind}, {length}"
            yield compared.row("The gradient of causal attention, ms", name, milliseconds(1), 1)
            yield compared.row("Its peak MiB", name, LAST)


def low_bits(options):
    count = options.count or 40
    for model in options.chosen("smollm2_decoder_int4"):
        compared = Comparison(options, RUNTIME, job_sides.decoding, count, model)
        yield compared.row("SmolLM2 in int4", "a token, ms", milliseconds(2), 1)
        yield compared.row("SmolLM2 in int4", "peak MiB", LAST, 1)
    for model in options.chosen("minilm_quantized"):
        # Activations are quantised as it runs, so one rounding that differs changes all that follows. Tests check it.
        compared = Comparison(options, RUNTIME, job_sides.calls, model, [(8, 64)] * count, checked=0)
        yield compared.row("MiniLM in int8, 8x64, ms", "beside ONNX Runtime", milliseconds(1), 0.8)
        floats = Comparison(options, RUNTIME, job_sides.calls, "minilm", [(8, 64)] * count)
        values = {"int8": compared.median(EMPTY, milliseconds(1)), "float32": floats.median(EMPTY, milliseconds(1))}
        yield rows.row("The same beside oploom's float32", "8x64", values, values["float32"] / values["int8"], 1)


def top_k(options):
    compared = Comparison(options, TORCH, memory_sides.top_k, 5_000_000, options.count or 10)
    yield compared.row("top_k, ms", "5 of 5 million", milliseconds(1), 1)


def unbounded_loop(options):
    _, record = in_new_process(memory_sides.unbounded_loop, [1, *[1000, 10_000] * 5 * options.repeats])
    short, long = (1e3 * statistics.median(record.step_s[first::2]) for first in (1, 2))
    section = "The gradient of an unbounded while_loop, ms"
    yield rows.row(section, "ten times the steps", {"1,000": short, "10,000": long}, long / short, 15, at_most=True)


def long_step(options):
    length = options.count or 4096
    for _ in options.chosen("smollm2"):
        run = Run(*in_new_process(memory_sides.long_step, length))
        values = {"seconds": run.process_s, "peak MiB": LAST(run)}
        section = "A step of `fit` on SmolLM2 with `remat`, and its peak over 4 GB"
        yield rows.row(section, f"{length} tokens", values, LAST(run) * 2**20 / 4e9, 1, at_most=True)


JOBS = {job.__name__: job for job in (inference, finetuning, attention, low_bits, top_k, unbounded_loop, long_step)}
main = command(__doc__, JOBS, ["distilbert", "smollm2", "smollm2_decoder_int4", "minilm_quantized"])

if __name__ == "__main__":
    main()
