"""Which compiler, interpreter and Edge TPU runtime understands which op."""

from dataclasses import dataclass

from ai_edge_litert import schema_py_generated as schema

from tiledet.toolkit.graph.subgraph import Op

Release = tuple[int, int]

CHIP_BYTES = 8 * 2**20  # the Edge TPU's memory, for weights and activations

# The TensorFlow that each compiler can read. Inferred from its date, and from the op versions that public
# reports show it to reject: 15 rejects REVERSE_V2 3 (2.5) and 16 rejects QUANTIZE 3 (2.7).
COMPILER_READS: dict[int, Release] = {14: (2, 3), 15: (2, 4), 16: (2, 6)}
NEED_RUNTIME_14 = frozenset(
    {"TRANSPOSE", "UNIDIRECTIONAL_SEQUENCE_LSTM", "REDUCE_MAX", "REDUCE_MIN", "RSQRT", "SQUARED_DIFFERENCE"}
)
OLDEST: Release = (2, 2)  # nothing older is told apart

# For versions 1, 2, 3... of an op, the x of the TensorFlow 2.x that brought it; 0 for 1.x.
# From TensorFlow's `runtime_version.cc` as of 2.11: a version past the end of its row is at least that new.
_TABLE_ENDS: Release = (2, 11)
_SINCE = {
    "ABS": (0, 4, 5, 6),
    "ADD": (0, 0, 4, 6),
    "ARG_MAX": (0, 0, 9),
    "ARG_MIN": (0, 0, 9),
    "AVERAGE_POOL_2D": (0, 0, 3),
    "BATCH_MATMUL": (3, 3, 4, 5),
    "BROADCAST_TO": (5, 5, 5),
    "CAST": (0, 7, 8, 9),
    "CONCATENATION": (0, 0, 3),
    "CONV_2D": (0, 0, 0, 3, 4, 9),
    "DEPTH_TO_SPACE": (1, 5),
    "DEPTHWISE_CONV_2D": (0, 0, 0, 2, 3, 3),
    "DEQUANTIZE": (0, 0, 0, 2, 7),
    "DIV": (0, 3),
    "EXP": (0,),
    "FLOOR_MOD": (0,),
    "FULLY_CONNECTED": (0, 0, 0, 0, 0, 1, 3, 3, 3),
    "GATHER": (0, 0, 0, 4, 5),
    "GATHER_ND": (0, 3, 5),
    "GELU": (9, 9),
    "LEAKY_RELU": (0, 3),
    "LOG": (0,),
    "LOGISTIC": (0, 0, 3),
    "MAX_POOL_2D": (0, 0, 3),
    "MAXIMUM": (0, 0, 3, 3),
    "MEAN": (0, 0, 4),
    "MINIMUM": (0, 0, 3, 3),
    "MUL": (0, 0, 0, 3, 6),
    "PACK": (0, 0, 3),
    "PAD": (0, 0, 4, 6),
    "PADV2": (0, 0, 4, 6),
    "QUANTIZE": (0, 0, 7),
    "REDUCE_MAX": (0, 0, 5),
    "REDUCE_MIN": (0, 0, 5),
    "RELU": (0, 1, 5),
    "RELU6": (0, 0, 5),
    "RELU_0_TO_1": (10,),
    "RESIZE_BILINEAR": (0, 0, 2, 5),
    "RESIZE_NEAREST_NEIGHBOR": (0, 0, 3, 4),
    "REVERSE_V2": (0, 2, 5),
    "RSQRT": (0, 5),
    "SELECT": (0, 0),
    "SELECT_V2": (2,),
    "SLICE": (0, 0, 0, 4, 5),
    "SOFTMAX": (0, 0, 3),
    "SPLIT": (0, 0, 0, 3),
    "SPLIT_V": (0, 3),
    "SQUARED_DIFFERENCE": (0, 5),
    "STRIDED_SLICE": (0, 0, 1, 2, 5, 6),
    "SUB": (0, 0, 3, 4, 4),
    "TANH": (0, 0, 3),
    "TILE": (0, 2, 8),
    "TOPK_V2": (0, 0),
    "TRANSPOSE": (0, 0, 0, 3, 4),
    "TRANSPOSE_CONV": (0, 2, 3),
}
# The compiler writes version 1 on every op that it leaves on the CPU, so there the type has to tell.
_INT8_FROM_VERSION = {"REVERSE_V2": 3, "ABS": 2, "RSQRT": 2, "SQUARED_DIFFERENCE": 2, "DEPTH_TO_SPACE": 2}


@dataclass(frozen=True)
class Target:
    """The compiler's major version, and what the machine with the Coral has, if the user said."""

    compiler: int = 16
    min_runtime: int | None = None  # libedgetpu's runtime version, and so the compiler's `-m`
    interpreter: Release | None = None

    @property
    def runtime(self) -> int:
        newest = 14 if self.compiler >= 16 else 13
        return min(self.min_runtime or newest, newest)

    def rejects(self, op: Op) -> bool:
        """Whether this op alone makes the compiler refuse the whole file."""
        return _release(op.kind, op.version) > COMPILER_READS[self.compiler]


def interpreter_needed(op: Op) -> Release:
    """The oldest TFLite interpreter that runs `op` on the CPU."""
    int8 = any(tensor.dtype == "int8" for tensor in op.variables)
    return _release(op.kind, max(op.version, _INT8_FROM_VERSION.get(op.kind, 1) if int8 else 1))


def format_release(release: Release) -> str:
    return "{}.{}".format(*release)


def _release(kind: str, version: int) -> Release:
    if row := _SINCE.get(kind):
        return max(OLDEST, (2, row[version - 1])) if version <= len(row) else _TABLE_ENDS
    after_2_6 = getattr(schema.BuiltinOperator, kind) > schema.BuiltinOperator.BROADCAST_ARGS
    return (2, 8) if after_2_6 else OLDEST
