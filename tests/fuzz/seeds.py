"""Writes the files that fuzzing starts from: seeds.py TARGET FOLDER."""

import io
import json
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import offramp
from operator_cases import CASES

STORED = Path(__file__).parents[1] / "python" / "stored"
MAX_BYTES = 50_000


def sections(parts):
    """The form that sections.h describes."""
    return b"".join(b"\n#section %s\n%s" % (name.encode(), part) for name, part in parts)


def saved(save, *arguments, **keywords):
    save(stream := io.BytesIO(), *arguments, **keywords)
    return stream.getvalue()


def entries_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return [(name, opened.read(name)) for name in opened.namelist()]


def onnx_seeds(full):
    return (case.model().SerializeToString() for case in CASES)


def numpy_seeds(full):
    table = np.arange(24).reshape(2, 3, 4)
    arrays = [table.astype(code) for code in ("?", "u1", "<f2", ">i4", "<f8")]
    arrays += [np.asfortranarray(table), np.float32(1), np.zeros((0, 3))]
    yield from (saved(np.save, array) for array in arrays)
    yield saved(np.lib.format.write_array, table, version=(2, 0))
    for save in (np.savez, np.savez_compressed):
        yield (archive := saved(save, *arrays[4:]))
    yield sections(entries_of(archive))


def _archive_sections(archive):
    def without_notes(value):
        return value | {"metadata": {}} if "metadata" in value else value

    for name, contents in entries_of(archive):
        if name.endswith(".json"):
            document = json.loads(contents, object_hook=without_notes)
            yield name, json.dumps(document, separators=(",", ":")).encode()
        elif "/sample_inputs/" not in name:
            yield name, contents


def _programs():
    import torch

    class Stateful(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.ones(2, 3).t())
            self.register_buffer("seen", torch.zeros(3))

        def forward(self, x):
            self.seen[1:].add_(1)
            y = (x.view(-1, 2, 2)[:, 1] * self.scale[0]).as_strided((2,), (1,))
            return {"y": torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,)), "z": x.chunk(2, 1)}

    class Sized(torch.nn.Module):
        def forward(self, x):
            rows = x.shape[0]
            return x[: rows // 2].repeat(2, 1), torch.arange(rows * 3 + 1), x[x > 0]

    layers = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.LayerNorm(2), torch.nn.GELU())
    for module in (Stateful(), Sized(), layers):
        varying = ({0: torch.export.Dim.DYNAMIC},)
        program = torch.export.export(module, (torch.ones(6, 4),), dynamic_shapes=varying)
        yield saved(lambda stream, program=program: torch.export.save(program, stream))


def pt2_seeds(full):
    from aten_cases import CASES as ATEN_CASES

    archives = list(_programs())
    yield archives[-1]
    with tempfile.TemporaryDirectory() as folder:
        for case in ATEN_CASES if full else []:
            case.save(path := Path(folder) / "model.pt2")
            archives.append(path.read_bytes())
    yield from (sections(_archive_sections(archive)) for archive in archives)


def safetensors_seeds(_):
    for dtype, shape, size in [("F32", [2, 3], 24), ("BF16", [], 2), ("I64", [0, 5], 0)]:
        first = {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}
        second = {"dtype": "BOOL", "shape": [7], "data_offsets": [size, size + 7]}
        header = {"__metadata__": {"format": "pt"}, "layer.weight": first, "mask": second}
        yield (text := json.dumps(header).encode())
        yield struct.pack("<Q", len(text)) + text + bytes(size + 7)


def _program_sections(program):
    version, size = struct.unpack_from("<QQ", program, 8)
    data, blobs = program[-(-(32 + size) // 64) * 64 :], {}

    def named(value):
        if value.keys() != {"offset", "size", "hash"}:
            return value
        blobs[name := f"blob_{len(blobs)}"] = data[value["offset"] :][: value["size"]]
        return name

    manifest = json.loads(program[32 : 32 + size], object_hook=named)
    return [(str(version), json.dumps(manifest).encode()), *blobs.items()]


def ofr_seeds(full):
    yield from (path.read_bytes() for path in sorted(STORED.glob("*.ofr")))
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES if full else CASES[::8]:
            path = Path(folder) / "model.ofr"
            offramp.compile(case.model(), backends=["reference"]).save(path)
            yield sections(_program_sections(path.read_bytes()))


def calibration_seeds(full):
    yield from (path.read_bytes() for path in sorted(STORED.glob("calibration*.json")))
    yield b"TRT-8601-EntropyCalibration2\ninput: 3c010a14\n/fc/Relu:0: 3d4c9f1e\nmask: 7f800000\n"


SEEDS = {
    "onnx": onnx_seeds,
    "pt2": pt2_seeds,
    "numpy": numpy_seeds,
    "safetensors": safetensors_seeds,
    "calibration": calibration_seeds,
    "ofr": ofr_seeds,
}


def write(target, folder, full=True):
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target](full)):
        if len(seed) <= MAX_BYTES:
            (folder / f"seed-{number:04}").write_bytes(seed)


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
