"""The built-in model's CPU time for one invoke, beside the reference model's.

python -m benchmarks.invoke
"""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.common import REFERENCE, seconds
from tiledet.model.catalogue import BUILTIN

ROUNDS = 200

if __name__ == "__main__":
    interpreters = [Interpreter(str(path), num_threads=1) for path in (BUILTIN, REFERENCE)]
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    # In turns, so that a change in the machine's load falls on both.
    times_s = [[seconds(interpreter.invoke) for interpreter in interpreters] for _ in range(ROUNDS)]
    builtin_ms, reference_ms = 1000 * np.median(times_s, axis=0)
    print(f"Built in {builtin_ms:.1f} ms, reference {reference_ms:.1f} ms: {builtin_ms / reference_ms:.2f}x")
