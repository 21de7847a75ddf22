"""Files as people have them work, or get a message that names the cause."""

import gzip
import io
import pickle
import re
import struct
import zipfile

import numpy as np
import onnx
import pytest
import torch

import offramp
from support import checks, command, models

W = models.floats(3, 4)
X = models.floats(2, 3)
EXPECTED = [np.maximum(X @ W, 0)]
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9000\n" % (b"0" * 64)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), "m.onnx")
    np.save("x.npy", X)


def layer():
    return models.model("(float[N,3] x) => (y) { h = MatMul(x, w) y = Relu(h) }", w=W)


def save_apart(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(layer(), path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path.with_name("m.data")


@pytest.fixture(scope="module")
def exported():
    module = torch.nn.Sequential(torch.nn.Linear(3, 4, bias=False), torch.nn.ReLU())
    module[0].weight.data = torch.from_numpy(W).t()
    return torch.export.export(module, (torch.from_numpy(X),))


def run(*arguments):
    command.succeeds("run", *arguments, "-o", "out.npz", program=command.NATIVE)
    return dict(np.load("out.npz"))


def refusal(*arguments):
    result = command.run("run", *arguments, program=command.NATIVE)
    assert result.returncode == 1, result.stderr
    return result.stderr


def zipped_by_macos(source, target):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        new.mkdir("folder")
        new.writestr(".DS_Store", b"\0\0\0\1Bud1")
        for name in old.namelist():
            new.writestr(name, old.read(name))
            new.writestr("__MACOSX/" + re.sub("([^/]*)$", r"._\1", name, count=1), b"\0\5\26\7")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (LFS, "git lfs pull"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "web page"),
        (b"Entry not found", 'text, which starts "Entry not found"'),
        (pickle.dumps({"weight": W}), "a pickle"),
        (gzip.compress(b"anything"), "gzip"),
        (struct.pack("<Q", 8) + b'{"a":{}}', "safetensors"),
        (b"GGUF\3\0\0\0", "GGUF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize(
    "arguments", ["f.onnx", "f.pt2", "f.ofr", "m.onnx --input x=f.npy", "m.onnx --inputs f.npz"]
)
def test_what_stands_in_a_files_place_is_named(tmp_path, arguments, contents, message):
    name = re.search(r"\bf\.\w+", arguments)[0]
    (tmp_path / name).write_bytes(contents)
    error = refusal(*arguments.split())
    assert f'"{name}"' in error
    assert message in error


def test_a_file_of_another_kind_is_named(tmp_path):
    np.savez("x.npz", x=X)
    np.save("objects.npy", {"x": X})
    np.save("text.npy", X.astype("U3"))
    torch.save({"x": torch.ones(1)}, "checkpoint.pt")
    onnx.save(layer(), "m.textproto")
    offramp.compile("m.onnx", **checks.CPU).save("m.ofr")
    with zipfile.ZipFile("m.zip", "w") as archive:
        archive.write("m.onnx")
    for arguments, message in {
        "x.npz": "an .npz archive of arrays",
        "x.npy": "one NumPy array",
        "m.zip": "unpack it first",
        "m.textproto": "ONNX as text",
        "checkpoint.pt": "pickled checkpoint",
        "m.onnx --input x=x.npz": "a zip archive, as an .npz",
        "m.onnx --inputs x.npy": "one NumPy array",
        "m.onnx --inputs checkpoint.pt": "torch.save",
        "m.onnx --input x=objects.npy": "never unpickles",
        "m.onnx --input x=text.npy": '"<U3" is not supported',
        ".": "it is a folder",
    }.items():
        assert message in refusal(*arguments.split())
    with pytest.raises(offramp.Error, match="open it with load"):
        offramp.compile("m.ofr")


def test_paths_may_have_spaces_accents_and_capitals(tmp_path, exported):
    folder = tmp_path / "mes modèles 模型"
    save_apart(folder / "Réseau (1).ONNX")
    torch.export.save(exported, folder / "Réseau (1).pt2")
    (folder / "Réseau (1).pt2").rename(folder / "Réseau (1).PT2")
    offramp.compile(folder / "Réseau (1).ONNX", **checks.CPU).save(folder / "Réseau (1).OFR")
    (tmp_path / "x.npy").rename(folder / "entrée=1.NPY")
    for extension, name in (("ONNX", "x"), ("PT2", "input"), ("OFR", "x")):
        model = folder / f"Réseau (1).{extension}"
        checks.assert_same(run(model, "--input", f"{name}={folder}/entrée=1.NPY"), EXPECTED)


def test_archives_may_have_been_zipped_again(exported):
    torch.export.save(exported, "m.pt2")
    np.savez("x.npz", input=X)
    zipped_by_macos("m.pt2", "again.pt2")
    zipped_by_macos("x.npz", "again.npz")
    checks.assert_same(run("again.pt2", "--inputs", "again.npz"), EXPECTED)


def test_missing_external_data_is_named(tmp_path):
    data = save_apart(tmp_path / "m.onnx")
    # The pointer is longer than the weight, so only its contents give it away.
    data.write_bytes(LFS)
    assert "git lfs pull" in refusal("m.onnx")
    data.unlink()
    assert 'weight "w": its external data "m.data" is missing' in refusal("m.onnx")


@pytest.mark.parametrize("blobs", ["models--a--b/blobs", "blobs/7f"])
def test_external_data_may_lie_in_the_hugging_face_cache(tmp_path, blobs):
    model = tmp_path / "hub/models--a--b/snapshots/0123/onnx/m.onnx"
    (store := tmp_path / "hub" / blobs).mkdir(parents=True)
    for number, file in enumerate((model, save_apart(model))):
        file.rename(store / str(number))
        file.symlink_to(f"../../../../{blobs}/{number}")
    (tmp_path / "shortcut").symlink_to(model.parent)
    for path in (model, "shortcut/m.onnx"):
        checks.assert_same(offramp.compile(path, **checks.CPU).run({"x": X}), EXPECTED)


def unsorted(graph):
    graph.node.reverse()


def nodes_of_one_name(graph):
    for node in graph.node:
        node.name = "same"


def initializer_as_input(graph):
    graph.input.insert(0, onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, W.shape))


def stale_annotations(graph):
    stale = onnx.helper.make_tensor_value_info
    graph.value_info.extend(stale(name, onnx.TensorProto.INT8, [7]) for name in ("h", "gone"))
    graph.output[0].CopyFrom(stale("y", onnx.TensorProto.FLOAT, [1, 1000]))


def minus_one_for_a_varying_size(graph):
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1


@pytest.mark.parametrize(
    "change",
    [
        unsorted,
        nodes_of_one_name,
        initializer_as_input,
        stale_annotations,
        minus_one_for_a_varying_size,
    ],
)
def test_untidy_onnx_gives_the_same_result(change):
    model = layer()
    change(model.graph)
    program = offramp.compile(model, **checks.CPU)
    checks.assert_same(program.run({"x": X}), EXPECTED)
    names = [node["name"] for node in program.report.to_dict()["nodes"]]
    assert names == (["same", "same#2"] if change is nodes_of_one_name else ["h", "y"])


def npy(array, version=None):
    np.lib.format.write_array(stream := io.BytesIO(), array, version)
    return stream.getvalue()


@pytest.mark.parametrize(
    "contents",
    [
        npy(np.asfortranarray(X)),
        npy(X.astype(">f4")),
        npy(np.asfortranarray(X.astype(">f4"))),
        npy(X, (2, 0)),
        npy(X, (3, 0)),
        npy(X).replace(b"(2, 3), }  ", b"(2L, 3L), }"),
    ],
    ids=["fortran", "big-endian", "both", "version-2", "version-3", "python-2"],
)
def test_any_npy_file_is_read(tmp_path, contents):
    (tmp_path / "x.npy").write_bytes(contents)
    checks.assert_same(run("m.onnx", "--input", "x=x.npy"), EXPECTED)


@pytest.mark.parametrize("name", ["input:0", "/encoder/in", "scope/", "entrée 1", "x.npy"])
def test_names_may_hold_colons_and_slashes(name):
    model = layer()
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.output[0].name = model.graph.node[1].output[0] = f"out/{name}"
    onnx.save(model, "m.onnx")
    np.savez_compressed("in.npz", **{name: X})
    for flags in (["--input", f"{name}=x.npy"], ["--inputs", "in.npz"]):
        outputs = run("m.onnx", *flags, "--shape", f"{name}=1x3:2x3:4x3")
        assert list(outputs) == [f"out/{name}"]
        checks.assert_same(outputs, EXPECTED)
