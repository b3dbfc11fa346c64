"""Predict what the Edge TPU compiler will do with a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any

from tiledet.devices.edgetpu.listing import list_tpus
from tiledet.errors import DeviceError
from tiledet.toolkit.compiler.causes import SMALLER_INPUT, Cause, find_causes, streaming_cost
from tiledet.toolkit.compiler.compiled import Compiled, read_compiled
from tiledet.toolkit.compiler.rules import Fault, find_fault
from tiledet.toolkit.graph.subgraph import Op, Subgraph, Tensor
from tiledet.toolkit.graph.versions import OLDEST, Release, Target, format_release, interpreter_needed
from tiledet.toolkit.repairs.heads import find_head
from tiledet.wording import format_bytes

_STREAMING_WORTH_A_WARNING = 2**19  # bytes, about a millisecond on USB 3


class Verdict(str, Enum):
    LIKELY = "likely"  # nothing can be promised: the compiler has limits that nobody published
    UNLIKELY = "unlikely"
    NEVER = "will_not_map"
    STRANDED = "stranded"  # it would map, but for another op


@dataclass(frozen=True)
class Report:
    verdicts: dict[Op, Verdict]  # in running order
    faults: dict[Op, Fault]
    causes: list[Cause]
    cuts: list[Op]  # the ops at which the Edge TPU hands over to the CPU
    rejected: bool  # the compiler will not read the file at all
    runtime: int
    interpreter: Release
    box_step_px: float | None

    @property
    def cpu_share(self) -> float:
        """Of the arithmetic."""
        on_cpu = sum(op.arithmetic for op, verdict in self.verdicts.items() if verdict is not Verdict.LIKELY)
        return on_cpu / max(sum(op.arithmetic for op in self.verdicts), 1)

    def count(self, verdict: Verdict) -> int:
        return list(self.verdicts.values()).count(verdict)

    def passes(self, max_cpu_share: float | None = None) -> bool:
        """With a share, ops may stay on the CPU if they do no more than that of the arithmetic."""
        errors = [cause for cause in self.causes if cause.severity == "error"]
        if max_cpu_share is None or self.rejected:
            return not errors
        fatal = any(not cause.ops or cause.id == "pad-add" for cause in errors)
        return not fatal and self.cpu_share <= max_cpu_share

    def to_dict(self) -> dict[str, Any]:
        index = {op: number for number, op in enumerate(self.verdicts)}
        return {
            "rejected": self.rejected,
            "cpu_share": round(self.cpu_share, 6),
            "counts": {verdict.value: self.count(verdict) for verdict in Verdict},
            "cuts": [index[op] for op in self.cuts],
            "box_step_px": self.box_step_px and round(self.box_step_px, 3),
            "needs": {"runtime": self.runtime, "interpreter": format_release(self.interpreter)},
            "causes": [vars(cause) | {"ops": [index[op] for op in cause.ops]} for cause in self.causes],
            "ops": [
                {"index": index[op], "op": op.label, "verdict": verdict.value}
                | ({"reason": self.faults[op].reason} if op in self.faults else {})
                for op, verdict in self.verdicts.items()
            ],
        }


def check(network: Subgraph, target: Target) -> Report:
    """What the compiler will do with a model, or what can still be wrong with one that is compiled."""
    if network.compiled:
        return _check_compiled(read_compiled(network), target)
    faults = {op: fault for op in network.ops if (fault := find_fault(network, op, target))}
    rejected = any(map(target.rejects, network.ops))
    verdicts, cuts = _partition(network, faults, rejected)
    on_cpu = [op for op, verdict in verdicts.items() if verdict is not Verdict.LIKELY]
    head = find_head(network)
    causes = find_causes(network, faults, head)
    causes += _find_outdated(target.runtime, [] if rejected else on_cpu, target)
    step = head.box_step_px or None if head else None
    return Report(verdicts, faults, causes, cuts, rejected, target.runtime, _interpreter(on_cpu), step)


def _check_compiled(compiled: Compiled, target: Target) -> Report:
    """Its verdicts are empty: there is nothing to predict."""
    causes = list(_find_outdated(compiled.runtime, compiled.cpu_ops, target))
    if (streamed := compiled.streamed_bytes) > _STREAMING_WORTH_A_WARNING:
        problem = (
            f"{format_bytes(streamed)} of weights are streamed on every inference, "
            f"which adds about {streaming_cost(streamed)}."
        )
        causes.append(
            Cause("large-weights", problem, f"Use a smaller network. {SMALLER_INPUT}", severity="warning")
        )
    return Report({}, {}, causes, [], False, compiled.runtime, _interpreter(compiled.cpu_ops), None)


def _partition(
    network: Subgraph, faults: Mapping[Op, Fault], rejected: bool
) -> tuple[dict[Op, Verdict], list[Op]]:
    """The compiler makes one segment: CPU ops may come before it, but what follows one after it is lost."""
    verdicts, cuts = {}, []
    from_tpu: set[Tensor] = set()
    lost: set[Tensor] = set()
    for op in network.ops:
        follows_a_cut = not lost.isdisjoint(op.inputs)
        if op in faults:
            verdicts[op] = Verdict.NEVER if faults[op].certain else Verdict.UNLIKELY
        else:
            verdicts[op] = Verdict.STRANDED if follows_a_cut or rejected else Verdict.LIKELY
        if verdicts[op] is Verdict.LIKELY:
            from_tpu.update(op.outputs)
        elif follows_a_cut or not from_tpu.isdisjoint(op.inputs):
            lost.update(op.outputs)
            cuts += [] if follows_a_cut else [op]
    return verdicts, cuts


def _interpreter(ops: Sequence[Op]) -> Release:
    return max(map(interpreter_needed, ops), default=OLDEST)


@cache
def installed_runtime() -> int | None:
    """The runtime version of this machine's libedgetpu, if it has one."""
    try:
        return list_tpus().runtime
    except DeviceError:
        return None


def _find_outdated(runtime: int, cpu_ops: Sequence[Op], target: Target) -> Iterator[Cause]:
    """Two things run a compiled model, and either can be too old for it."""
    available = target.min_runtime or installed_runtime()
    if available and available < runtime:
        problem = f"The model needs Edge TPU runtime {runtime}, and libedgetpu has runtime {available}."
        remedy = (
            "Upgrade libedgetpu to package 16.0 from github.com/feranick/libedgetpu, which is runtime 14. "
            "Compiling for the older runtime does not help, since it crashes with today's interpreters."
        )
        yield Cause("old-libedgetpu", problem, remedy)
    if target.interpreter and (needed := _interpreter(cpu_ops)) > max(target.interpreter, OLDEST):
        op = max(cpu_ops, key=interpreter_needed)
        problem = (
            f"{op.label} stays on the CPU, where it needs a TFLite interpreter of {format_release(needed)} "
            f"or later, not {format_release(target.interpreter)}. The compiler's `-m` does not change that."
        )
        remedy = "Upgrade the interpreter (`pip install ai-edge-litert`), with a libedgetpu built for it."
        yield Cause("old-interpreter", problem, remedy)
