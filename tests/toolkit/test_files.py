import io
import json
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.conftest import tiledet
from tests.toolkit.builder import Builder, noise, options, run, yolov5
from tests.toolkit.conftest import invoke
from tiledet.cli import model as commands
from tiledet.errors import ModelError, SettingError
from tiledet.toolkit.graph.reader import read_network, unpack
from tiledet.toolkit.graph.writer import pack, save
from tiledet.toolkit.repairs.agreement import Agreement
from tiledet.toolkit.repairs.prepare import prepare


def small_model():
    b = Builder(span="float")
    x = b.pad(b.conv(b.op("QUANTIZE", [b.input], span=(0, 1)), 4, size=3), rows=(1, 0))
    x = b.op("LEAKY_RELU", [b.arithmetic("ADD", x, x, (-8, 8))], options=options("LeakyRelu", alpha=0.1))
    extras = {
        "metadata": [("note", b"kept")],
        "attachments": {"labels.txt": b"cat\n"},
        "signature_key": "serve",
    }
    return pack(b.network(b.op("DEQUANTIZE", [b.transpose(x, 0, 3, 1, 2)], span="float"), **extras))


def test_a_rewritten_model_keeps_its_results_metadata_labels_and_signature(reference_model):
    original, network = reference_model.read_bytes(), read_network(reference_model)
    content, picture = pack(network), noise(network.inputs[0])
    np.testing.assert_array_equal(run(content, picture), run(original, picture))

    def extras(content):
        model, archive = schema.ModelT.InitFromPackedBuf(content), zipfile.ZipFile(io.BytesIO(content))
        (signature,) = model.signatureDefs
        return (
            [(entry.name, model.buffers[entry.buffer].data.tobytes()) for entry in model.metadata],
            {name: archive.read(name) for name in archive.namelist()},
            [signature.signatureKey, *(end.name for end in signature.inputs + signature.outputs)],
        )

    assert extras(content) == extras(original)


def test_weights_stored_after_the_flatbuffer_are_read(shared):
    network = read_network(shared / "models/detectors/yolo26n_640_nchw.tflite")
    assert all(op.inputs[1].constant for op in network.ops if op.kind == "CONV_2D")


def test_writing_is_stable_and_aligns_data():
    content = small_model()
    assert pack(unpack(content)) == content
    start = np.frombuffer(content, np.uint8).ctypes.data
    buffers = [b.data for b in schema.ModelT.InitFromPackedBuf(content).buffers if b.data is not None]
    assert {(data.ctypes.data - start) % 16 for data in buffers} == {0}


def test_a_failed_write_is_one_sentence_and_leaves_nothing(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(SettingError, match="Cannot write"):
        save(tmp_path / "taken", b"model")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content, path = small_model(), tmp_path / "cut.tflite"
    in_archive = content.index(b"PK\x03\x04") + 6
    for length in [*range(0, in_archive - 16, 13), *range(in_archive, len(content), 7)]:
        path.write_bytes(content[:length])
        with pytest.raises(ModelError, match=r"not a TFLite model|cut short"):
            read_network(path)


def mutations(content, count, seed=0):
    """Changed bytes, and words set to what makes lengths and offsets go most wrong."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        mutant = bytearray(content)
        for position in random.integers(0, len(content) - 4, random.integers(1, 4)):
            if random.random() < 0.5:
                mutant[position] = random.integers(256)
            else:
                word = random.choice([0, 1, 2, 5, 1000, 2**20, 2**31 - 1, 2**32 - 1])
                mutant[position & ~3 : (position & ~3) + 4] = int(word).to_bytes(4, "little")
        yield bytes(mutant)


def yolov5_model():
    builder, output = yolov5(1, (32, 32))
    return pack(builder.network(output))


@pytest.mark.parametrize(("model", "count"), [(small_model, 100), (yolov5_model, 10)])
def test_a_corrupt_file_gets_a_report_or_one_sentence_in_bounded_memory(model, count, tmp_path):
    path, refusals = tmp_path / "mutant.tflite", 0
    tracemalloc.start()
    try:
        for mutant in mutations(model(), count):
            path.write_bytes(mutant)
            checked = invoke(commands.check, path, "--json")
            if isinstance(checked.exception, ModelError):
                refusals += 1
                assert "\n" not in str(checked.exception) and str(path) in str(checked.exception)
                continue
            assert json.loads(checked.output)["ok"] == (checked.exit_code == 0)
            invoke(commands.info, path)
            try:
                prepare(path, compare=lambda trial: Agreement())
            except ModelError as refusal:
                assert "\n" not in str(refusal)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 < refusals < count
    assert peak_bytes < 50 * 2**20


def test_a_corrupt_compiled_package_is_one_sentence(shared, tmp_path):
    network = read_network(shared / "models/mapping/split_concat/model_edgetpu.tflite")
    network.ops[0].custom_options = network.ops[0].custom_options[:-300]
    (tmp_path / "model.tflite").write_bytes(pack(network))
    assert "damaged" in str(invoke(commands.info, tmp_path / "model.tflite").exception)


def test_an_archive_that_unpacks_to_gigabytes_is_refused_unread(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(yolov5_model())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", b"cat")
        archive.filelist[0].file_size = 2**31 - 1
    with pytest.raises(ModelError, match="damaged"):
        read_network(path)


def test_the_command_line_refuses_another_format_in_one_line(tmp_path):
    (tmp_path / "best.pt").write_bytes(b"PK\x03\x04 a PyTorch checkpoint")
    result = tiledet("model", "check", tmp_path / "best.pt")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "not a TFLite model" in result.stderr


def test_the_detection_library_does_not_import_the_toolkit():
    code = "import sys, tiledet; tiledet.Detector; sys.exit('tiledet.toolkit' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=200).returncode == 0


@pytest.mark.parametrize(("arguments", "status"), [("get builtin", 0), ("--help", 0), ("check a --json", 2)])
def test_on_a_32_bit_machine_only_the_tools_are_refused(arguments, status):
    program = "import sys; sys.modules['ai_edge_litert'] = None; from tiledet.cli import main; main()"
    command = [sys.executable, "-c", program, "model", *arguments.split()]
    run = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert run.returncode == status and ("no 32-bit build" in run.stderr) == bool(status)
