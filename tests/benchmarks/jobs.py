"""Time whole jobs whose sizes vary, each in new processes, beside a peer: `python tests/benchmarks/jobs.py [JOBS]`.

A figure is the median of the repeats, in each of which the sides take turns. A ratio is the peer's figure over
oploom's, unless its table says otherwise. "Empty cache" is a new OPLOOM_CACHE_DIR, and "warm cache" a second process on
it. A job fails unless the sides' results agree. The first run downloads the models and exports 1.5 GB of ONNX files.
"""

import statistics
import tempfile

import click
import job_sides
import rows
from comparing import EMPTY, RUNTIME, TORCH, WARM, Comparison, command, milliseconds, peak
from turns import Contender, take_turns

STEADY_SHAPES = {
    "distilbert": [(1, 32), (1, 33), (8, 64), (3, 77)],
    "minilm": [(1, 13), (8, 64), (5, 101)],
    "resnet50": [(1, 3, 224, 224), (4, 3, 224, 224), (3, 3, 201, 157)],
    "ocr_detector": [(1, 3, 640, 640), (1, 3, 352, 736)],
    "ocr_recogniser": [(1, 3, 48, 320), (1, 3, 48, 173), (6, 3, 48, 251)],
}


def _load_and_first_step(run):
    return run.record.load_s + run.record.step_s[0]


def _whole_process(run):
    return run.process_s


def _size(shape):
    return "x".join(map(str, shape))


def new_length(options):
    section, count = "DistilBERT at a new length, ms", options.count or 20
    for _ in options.chosen("distilbert"):
        compared = Comparison(options, RUNTIME, job_sides.new_length, count)
        first, steady = milliseconds(count + 1, count + 2), milliseconds(count + 2)
        yield compared.row(section, "1x32, steady", milliseconds(1, count + 1))
        yield compared.row(section, "1x33, first call", first)
        yield compared.row(section, "1x33, steady", steady)
        allowed = "A new length's first call over a steady one plus 2 ms"
        values = {"first": compared.median(EMPTY, first), "steady": compared.median(EMPTY, steady)}
        yield rows.row(allowed, "1x33", values, values["first"] / (values["steady"] + 2), 1, at_most=True)


def finetuning(options):
    count = options.count or 40
    section = f"Fine-tuning DistilBERT on {count} batches, whole process, s"
    for _ in options.chosen("distilbert"):
        # Adam magnifies rounding, so later losses may drift apart.
        compared = Comparison(options, TORCH, job_sides.finetuning, count, caches=(EMPTY, WARM), checked=3)
        for cache, target in [(EMPTY, 0.83), (WARM, 1)]:
            yield compared.row(section, cache, _whole_process, target, cache)


def decoding(options):
    section, count = "SmolLM2 with a key/value cache, ms a token", options.count or 40
    for _ in options.chosen("smollm2_decoder"):
        compared = Comparison(options, RUNTIME, job_sides.decoding, count)
        yield compared.row(section, "the first after the prompt", milliseconds(1, 2))
        yield compared.row(section, f"the next {count}, mean", milliseconds(2, average=statistics.mean), 1)
        yield compared.row(section, f"the next {count}, median", milliseconds(2))


def general_plan(options):
    section, ratios = "A general plan over one for that size alone, ms", []
    with tempfile.TemporaryDirectory() as general_cache, tempfile.TemporaryDirectory() as fixed_cache:
        sides = {"oploom": (False, general_cache), "fixed": (True, fixed_cache)}
        for model in options.chosen(*STEADY_SHAPES):
            for shape in STEADY_SHAPES[model][: options.count]:
                name = f"{model}, {_size(shape)}"
                started = {
                    label: Contender("job_sides", "steady", model, shape, fixed, OPLOOM_CACHE_DIR=cache).ready()
                    for label, (fixed, cache) in sides.items()
                }
                general, fixed = take_turns(name, started, options.rounds, options.seconds).values()
                if "error" in fixed:
                    raise click.ClickException(f"oploom failed on {name} with fixed sizes: {fixed['error']}")
                values = {"general": general["step_ms"], "fixed": fixed["step_ms"]}
                ratios.append(values["general"] / values["fixed"])
                yield rows.row(section, name, values, ratios[-1], 1.15, at_most=True)
    if ratios:
        yield rows.row(section, "mean", {}, statistics.mean(ratios), 1.05, at_most=True)
        yield rows.row(section, "worst", {}, max(ratios), 1.15, at_most=True)


def first_call(options):
    section, shapes = "Load and first call, without imports, s", {"distilbert": (1, 32), "resnet50": (1, 3, 224, 224)}
    for model in options.chosen(*shapes):
        compared = Comparison(options, RUNTIME, job_sides.calls, model, [shapes[model]], caches=(EMPTY, WARM))
        for cache, target in [(EMPTY, None), (WARM, 0.67)]:
            yield compared.row(
                section, f"{model}, {_size(shapes[model])}, {cache}", _load_and_first_step, target, cache
            )


def first_step(options):
    section, shapes = "Load and first training step, without imports, s", {"distilbert": (8, 64), "smollm2": (1, 256)}
    for model in options.chosen(*shapes):
        # The second step is not timed. Its loss checks the first one's update.
        compared = Comparison(options, TORCH, job_sides.training, model, [shapes[model]] * 2, caches=(EMPTY, WARM))
        for cache in (EMPTY, WARM):
            yield compared.row(section, f"{model}, {_size(shapes[model])}, {cache}", _load_and_first_step, None, cache)


def inside_torch(options):
    section, count = "An op inside PyTorch, a new length each step, ms", options.count or 100
    compared = Comparison(options, TORCH, job_sides.inside_torch, count)
    yield compared.row(
        section, f"{count} steps, mean", milliseconds(len(job_sides.WARM_UP), None, statistics.mean), 1.5
    )
    yield compared.row(section, f"{count} steps, median", milliseconds(len(job_sides.WARM_UP)))


def ocr(options):
    count = options.count or 200
    for model in options.chosen("ocr_detector", "ocr_recogniser"):
        compared = Comparison(options, RUNTIME, job_sides.ocr, model, count, caches=(EMPTY, WARM))
        for cache in (EMPTY, WARM):
            name = f"{model}, {cache}"
            yield compared.row(f"PP-OCR on {count} images, whole process, s", name, _whole_process, None, cache)
            for images in sorted({min(20, count), count}):
                yield compared.row("PP-OCR's peak memory, MB", f"{name}, after {images}", peak(images), None, cache)


JOBS = {
    job.__name__: job
    for job in (new_length, finetuning, decoding, general_plan, first_call, first_step, inside_torch, ocr)
}
MODELS = [*STEADY_SHAPES, "smollm2", "smollm2_decoder"]


main = command(__doc__, JOBS, MODELS)

if __name__ == "__main__":
    main()
