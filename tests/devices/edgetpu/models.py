"""Models that count as compiled and that the stand-in can run, made without the Edge TPU compiler."""

import flatbuffers
import tflite

from tiledet.model.graph import EDGETPU_OP


def compile_model(source, target):
    """Put an Edge TPU op that only copies its input ahead of the network, which then really detects.

    FlatBuffers point only forwards, so a new root in front of the old file can reuse its tables.
    """
    content = source.read_bytes()
    content += bytes(-len(content) % 64)
    model = tflite.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    builder = flatbuffers.Builder(len(content) + 2**16)
    builder.Prep(64, 0)
    builder.CreateByteVector(content)

    def kept(table, count):
        return [len(content) - table(index)._tab.Pos for index in range(count)]

    def vector(items, prepend=builder.PrependUOffsetTRelative):
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            prepend(item)
        return builder.EndVector()

    def ints(items):
        return vector(items, builder.PrependInt32)

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    tensors = kept(graph.Tensors, graph.TensorsLength())
    outputs = graph.OutputsAsNumpy().tolist()
    operator = table(
        "Operator",
        OpcodeIndex=model.OperatorCodesLength(),
        Inputs=ints([len(tensors)]),
        Outputs=ints([graph.Inputs(0)]),
        CustomOptions=builder.CreateByteVector(b"COPY"),
    )
    subgraph = table(
        "SubGraph",
        Tensors=vector([*tensors, tensors[graph.Inputs(0)]]),
        Inputs=ints([len(tensors)]),
        Outputs=ints(outputs),
        Operators=vector([operator, *kept(graph.Operators, graph.OperatorsLength())]),
    )
    custom = tflite.BuiltinOperator.CUSTOM
    name = builder.CreateString(EDGETPU_OP)
    code = table("OperatorCode", DeprecatedBuiltinCode=custom, BuiltinCode=custom, CustomCode=name, Version=1)
    root = table(
        "Model",
        Version=model.Version(),
        OperatorCodes=vector([*kept(model.OperatorCodes, model.OperatorCodesLength()), code]),
        Subgraphs=vector([subgraph]),
        Buffers=vector(kept(model.Buffers, model.BuffersLength())),
    )
    builder.Finish(root, b"TFL3")
    target.write_bytes(builder.Output())
    return target
