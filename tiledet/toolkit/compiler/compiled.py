"""What runs where in an `_edgetpu.tflite`."""

from dataclasses import dataclass

from tiledet.model.graph import EDGETPU_OP
from tiledet.model.package import read_package
from tiledet.toolkit.graph.subgraph import Op, Subgraph


@dataclass(frozen=True)
class Compiled:
    """The Edge TPU segments of a file, added up, and the ops beside them."""

    segments: int
    runtime: int
    cached_bytes: int
    streamed_bytes: int  # sent again on every inference
    cpu_ops: list[Op]


def read_compiled(graph: Subgraph) -> Compiled:
    packages = [read_package(op.custom_options) for op in graph.ops if op.custom_name == EDGETPU_OP]
    return Compiled(
        segments=len(packages),
        runtime=max((package.runtime for package in packages), default=0),
        cached_bytes=sum(package.cached_bytes for package in packages),
        streamed_bytes=sum(package.streamed_bytes for package in packages),
        cpu_ops=[op for op in graph.ops if op.custom_name != EDGETPU_OP],
    )
