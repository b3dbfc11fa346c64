"""Models, predictions, trials and compiler runs in plain words. Each function gives lines of text."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tiledet.model.graph import Graph
from tiledet.toolkit.compiler.causes import SMALLER_INPUT, Cause, streaming_cost, weight_bytes
from tiledet.toolkit.compiler.check import Report, Verdict
from tiledet.toolkit.compiler.compiled import Compiled
from tiledet.toolkit.compiler.logs import FOLLOWS_A_CUT, MAPPED, Log, Row
from tiledet.toolkit.compiler.running import Attempt
from tiledet.toolkit.graph.subgraph import CONVOLUTIONS, Subgraph, Tensor
from tiledet.toolkit.graph.versions import OLDEST, Release, format_release, interpreter_needed
from tiledet.toolkit.repairs.agreement import Agreement
from tiledet.toolkit.repairs.heads import find_head
from tiledet.wording import format_bytes, format_count, format_list, format_percent, format_tally

Facts = Iterator[tuple[str, str]]

_SHOWN = 8  # of a list of cuts: about a line's worth
_STATUSES = {
    FOLLOWS_A_CUT: "Would map, but come after an op that does not",
    "Operation not supported": "Do not exist on the Edge TPU",
    "Operation version not supported": "Too new for this compiler",
    "Operation is working on an unsupported data type": "Not 8-bit, or custom",
    "Tensor has unsupported rank": "More than three dimensions above 1",
    "Operation is otherwise supported": "Too large, or a QUANTIZE from float",
}


def end_facts(graph: Graph | Subgraph) -> Facts:
    for role, tensors in (("Input", graph.inputs), ("Output", graph.outputs)):
        for tensor in tensors:
            is_scaled = isinstance(tensor, Tensor) and tensor.scales
            steps = f", scale {tensor.scale:.6g}, zero point {tensor.zero_point}" if is_scaled else ""
            yield role, f"{tensor.dtype} {list(tensor.shape) or 'of a size that is set when it runs'}{steps}"


def model_facts(network: Subgraph) -> Facts:
    if (head := find_head(network)) and head.box_step_px:
        yield "Box step", f"{head.box_step_px:.2f} px"
    yield "Quantisation", _quantisation(network)
    if network.attachments:
        yield "Attached", ", ".join(network.attachments)
    if not network.compiled:
        multiply_adds = sum(op.arithmetic for op in network.ops)
        yield "Ops", f"{len(network.ops)}: {format_tally(op.label for op in network.ops)}"
        yield (
            "Size",
            f"about {format_bytes(weight_bytes(network))} of weights, {multiply_adds:,} multiply-adds",
        )
        yield "Edge TPU", "not compiled; `tiledet model check` says whether it would map"


def _quantisation(network: Subgraph) -> str:
    layers = [op for op in network.ops if op.kind in (*CONVOLUTIONS, "FULLY_CONNECTED")]
    if network.compiled:
        return "8-bit, compiled for the Edge TPU"
    activations = sorted({op.output.dtype for op in layers}) or [network.outputs[0].dtype]
    weights = [network.before_conversions(op.inputs[1]) for op in layers]
    if not weights:
        return f"{format_list(activations)} activations"
    commonest = statistics.mode(tensor.dtype for tensor in weights)
    spread = " a channel" if any(len(tensor.scales) > 1 for tensor in weights) else " a tensor"
    scaled = f" with one scale{spread}" if any(tensor.quantised for tensor in weights) else ""
    return f"{format_list(activations)} activations, {commonest} weights{scaled}"


def compiled_facts(compiled: Compiled, log: Log | None) -> Facts:
    segments = format_count(compiled.segments, "segment")
    if log and log.mapped:
        yield "On the TPU", f"{log.mapped} of {log.total} ops, in {segments}: {_rows(log.rows, MAPPED)}"
    else:
        share = "all but the ops below" if compiled.cpu_ops else "every op"
        yield "On the TPU", f"{share}, in {segments} (only the compiler's .log, beside the file, names them)"
    on_cpu = (
        f"{format_count(len(compiled.cpu_ops), 'op')}: {format_tally(op.label for op in compiled.cpu_ops)}"
    )
    yield "On the CPU", on_cpu if compiled.cpu_ops else "0 ops"
    yield "Needs", _needs(compiled.runtime, max(map(interpreter_needed, compiled.cpu_ops), default=OLDEST))
    cached, streamed = compiled.cached_bytes, compiled.streamed_bytes
    yield "Cached", f"{cached:,} bytes of weights ({format_bytes(cached)}), sent once"
    cost = f", about {streaming_cost(streamed)}" if streamed >= 2**16 else ""
    yield "Streamed", f"{streamed:,} bytes of weights on every inference{cost}"


def _rows(rows: Sequence[Row], status: str) -> str:
    chosen = sorted((row for row in rows if row.status == status), key=lambda row: -row.count)
    return format_list([f"{row.count} {row.op}" for row in chosen])


def _needs(runtime: int, interpreter: Release) -> str:
    which = (
        "any TFLite interpreter"
        if interpreter == OLDEST
        else f"TFLite interpreter {format_release(interpreter)} or later"
    )
    return f"Edge TPU runtime {runtime} (libedgetpu), and {which} that this libedgetpu was built for"


def prediction(report: Report) -> Iterator[str]:
    total, likely = len(report.verdicts), report.count(Verdict.LIKELY)
    if likely == total:
        yield f"All {total} ops will probably map to the Edge TPU."
        return
    if report.rejected:
        yield "The compiler will refuse the whole file, so nothing maps."
    else:
        yield (
            f"{likely} of {total} ops will probably map, "
            f"which leaves {format_percent(report.cpu_share)} of the arithmetic on the CPU."
        )
    for verdict, title in ((Verdict.NEVER, "Will not map"), (Verdict.UNLIKELY, "Will probably not map")):
        if labels := [op.label for op, found in report.verdicts.items() if found is verdict]:
            yield f"  {title}: {format_tally(labels)}."
    if (stranded := report.count(Verdict.STRANDED)) and not report.rejected:
        yield f"  On the CPU only because of those: {format_count(stranded, 'op')}."
    if report.cuts:
        position = {op: index for index, op in enumerate(report.verdicts)}
        cuts = [f"op {position[op]} ({op.description})" for op in report.cuts[:_SHOWN]]
        yield f"  The graph will be cut at {format_list(cuts)}."


def requirements(report: Report) -> Iterator[str]:
    if report.count(Verdict.LIKELY):
        yield f"Once compiled it needs {_needs(report.runtime, report.interpreter)}."


def causes(found: Sequence[Cause]) -> Iterator[str]:
    for cause in found:
        yield ""
        yield f"{cause.severity.capitalize()}: {cause.problem}"
        yield f"  Remedy: {cause.remedy}" + (
            " `tiledet model prepare` does this." if cause.repairable else ""
        )


def agreement(found: Agreement, picture_count: int) -> Iterator[str]:
    inputs = format_count(picture_count, "picture") if picture_count else f"{found.inputs} made-up inputs"
    yield f"The old and new files, run on the CPU on {inputs}:"
    if found.error:
        yield (
            f"  The outputs differ by {format_percent(found.error)} of their spread. The limit is "
            f"{format_percent(found.error_limit)}; the interpreter's two sets of kernels differ by "
            f"{format_percent(found.own_error)} on the old file."
        )
    else:
        yield "  The new outputs are identical to the same tensors in the old file."
    if found.new_refusal:
        yield f"  No objects were compared. {found.new_refusal}"
    elif found.old_refusal:
        yield "  No objects were compared: tiledet can detect with the new file, but not with the old one."
    elif found.objects:
        line = f"  {found.found_by_both} of {format_count(found.objects, 'object')} were found by both"
        if found.overlaps:
            line += (
                f", with a mean overlap (IoU) of {statistics.mean(found.overlaps):.2f} "
                f"and scores {statistics.mean(found.score_shifts):.3f} apart"
            )
        yield f"{line}."
    else:
        yield "  Neither found an object. To compare detections too, name pictures that show your objects."


def disagreement(found: Agreement) -> str:
    remedy = (
        "Retrain it with SiLU or ReLU6 activations, which need no replacing."
        if found.error
        else "Check the labels and anchors; failing that, compile the original as it is."
    )
    return f"The repaired model disagrees with the original, so nothing was written. {remedy}"


def attempt(run: Attempt) -> str:
    how = f"with {' '.join(run.flags)}" if run.flags else "plainly"
    said = f" ({run.log.reason.rstrip('.')})" if run.log.reason and run.ending != "compiled" else ""
    return f"Ran the compiler {how}: {run.ending}{said}."


def outcome(source: Subgraph, compiled: Compiled, log: Log) -> Iterator[str]:
    if not compiled.cpu_ops:
        yield "The whole network runs on the Edge TPU."
        return
    on_cpu, whole = (sum(op.arithmetic for op in ops) for ops in (compiled.cpu_ops, source.ops))
    share = on_cpu / max(whole, on_cpu, 1)
    yield (
        f"{'Most' if share > 0.5 else 'Part'} of the network is left on the CPU: "
        f"{format_count(len(compiled.cpu_ops), 'op')}, {format_percent(share)} of the arithmetic."
    )
    yield from statuses(log)


def statuses(log: Log) -> Iterator[str]:
    """Why ops stayed on the CPU, causes before consequences."""
    by_status = defaultdict(list)
    for row in log.rows:
        by_status[row.status].append(row)
    for status in sorted(by_status.keys() - {MAPPED}, key=lambda status: (status == FOLLOWS_A_CUT, status)):
        meaning = next((text for start, text in _STATUSES.items() if status.startswith(start)), status)
        yield f"  {meaning}: {_rows(by_status[status], status)}."


def failure(run: Attempt, timeout_s: float) -> str:
    """One or two sentences on a last attempt that gave nothing to keep."""
    said = run.log.reason or run.text.strip().rpartition("\n")[2][-200:]
    if run.log.unknown_op:
        return "The compiler cannot read the model, because {} version {} is too new for it.".format(
            *run.log.unknown_op
        )
    if run.ending == "nothing mapped":
        return "The compiler reported success but mapped nothing to the Edge TPU, so nothing was written."
    if run.ending == "timed out":
        return f"The compiler did not finish in {timeout_s:g} s. Raise --timeout, or use a smaller input."
    if "large activation" in said:
        return f"The model's activations are too large for the chip. {SMALLER_INPUT}"
    if run.ending == "unreadable":
        return f"The compiler cannot read the model ({said}): export it again, fully quantised to int8."
    return (
        f"The compiler failed every time ({said or 'it said nothing'}). "
        "If no cause is named above, try another input size: one may fail between two that work."
    )
