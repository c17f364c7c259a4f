"""What the speed benchmarks share: paired runs, and the limit that matrix products set."""

import statistics
import time

import torch
from transformers import AutoModelForCausalLM

from reasonray.models.kernels import linear
from reasonray.models.products import has_bfloat16_instructions
from reasonray.models.shapes import shape_of

# Of the products that reasonray makes on this CPU, with a model that was published in bfloat16. Each peer gets it too.
CPU_DTYPE = torch.bfloat16 if has_bfloat16_instructions() else torch.float32


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def matmul_limit(device="cpu"):
    """FLOP/s of a large matrix product, at its best."""
    size, dtype = (8192, torch.bfloat16) if device == "cuda" else (2048, CPU_DTYPE)
    a, best = torch.randn(size, size, device=device, dtype=dtype), 0
    for product in [torch.mm, linear] * 10:
        started = now()
        product(a, a)
        best = max(best, 2 * size**3 / (now() - started))
    return best


def flops(config, tokens, targets, passes):
    """Of the weights' products alone. Sampling makes one pass, and training an adapter two."""
    with torch.device("meta"):
        shape = shape_of(AutoModelForCausalLM.from_config(config))
    return 2 * passes * ((shape.parameters - shape.embeddings) * tokens + shape.vocabulary * shape.hidden * targets)


def paired(title, sides, runs, compared=None):
    """Runs the sides in turn, and prints medians. Each returns its figures; the first figure is a rate.

    `compared` lists two sides and a figure for each ratio. By default the first side is set beside each other one.
    """
    results = {name: [] for name in sides}
    for number in range(runs):
        for name in sorted(sides, reverse=bool(number % 2)):
            results[name].append(sides[name]())
            print(f"  run {number + 1}, {name}: {show(results[name][-1])}", flush=True)
    print(title)
    for name, figures in results.items():
        print(f"  {name}: {show({key: statistics.median(run[key] for run in figures) for key in figures[0]})}")
    first, *others = sides
    for ours, peer, figure in compared or [(first, other, next(iter(results[first][0]))) for other in others]:
        rates = ([run[figure] for run in results[name]] for name in (ours, peer))
        ratios = [a / b for a, b in zip(*rates, strict=True)]
        each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"  {ours} / {peer}, {figure}: {statistics.median(ratios):.2f} ({each})", flush=True)


def show(figures):
    return ", ".join(
        f"{value:,.{0 if value >= 100 else 3 if value < 10 else 1}f} {key}" for key, value in figures.items()
    )
