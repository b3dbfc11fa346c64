"""Compare `tiledet model check` with what the real Edge TPU compiler did to the same models.

    python benchmarks/mapping.py [MODELS]        # default: ../shared/models

A compiled file shows each op that stayed on the CPU, so ops are matched by kind and output shape.
A log only counts them, so there they are matched by kind.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tiledet.toolkit.compiler.check import Verdict, check
from tiledet.toolkit.compiler.compiled import read_compiled
from tiledet.toolkit.compiler.logs import MAPPED, parse_log
from tiledet.toolkit.graph.reader import read_network
from tiledet.toolkit.graph.versions import Target


class Score(NamedTuple):
    ops: int
    on_cpu: int
    flagged: int  # of those on the CPU
    wrongly_ruled_out: int  # mapped, though "will not map"
    wrongly_doubted: int  # mapped, though "probably not" or behind a cut


def pairs(models):
    """Each uncompiled model, with its compiled file or else its log."""
    for model in sorted(models.glob("mapping/*/model.tflite")):
        compiled = model.with_name("model_edgetpu.tflite")
        yield model.parent.name, model, compiled if compiled.exists() else model.with_name("compiler.log")
    for compiled in sorted(models.glob("compiled/*_edgetpu.tflite")):
        name = compiled.stem.removesuffix("_edgetpu")
        if (model := models / "detectors" / f"{name}.tflite").exists():
            yield name, model, compiled


def score(model, truth):
    has_shapes = truth.suffix == ".tflite"

    def keys(ops):
        return Counter((op.kind, op.output.shape) if has_shapes else op.kind for op in ops)

    if has_shapes:
        target, on_cpu = Target(), keys(read_compiled(read_network(truth)).cpu_ops)
    else:
        log = parse_log(truth.read_text())
        target = Target(compiler=log.major)
        on_cpu = Counter(row.op for row in log.rows if row.status != MAPPED for _ in range(row.count))
    verdicts = check(read_network(model), target).verdicts
    ruled_out = keys(op for op, verdict in verdicts.items() if verdict is Verdict.NEVER)
    flagged = keys(op for op, verdict in verdicts.items() if verdict is not Verdict.LIKELY)
    wrong = (ruled_out - on_cpu).total()
    return Score(
        len(verdicts), on_cpu.total(), (flagged & on_cpu).total(), wrong, (flagged - on_cpu).total() - wrong
    )


def main(models):
    scores = {name: score(model, truth) for name, model, truth in pairs(models)}
    scores["all"] = Score(*map(sum, zip(*scores.values(), strict=True)))
    print(
        '| Model | Ops | On the CPU | Of those, flagged | Mapped, but "will not map" | Mapped, but doubted |'
    )
    print("|---" * 6 + "|")
    for name, row in scores.items():
        print("|", " | ".join(map(str, (name, *row))), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[2] / "shared/models")
