"""Does the main job with an installed Offramp, in the current folder."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import offramp


def command(line):
    return subprocess.check_output(["offramp", *line.split()], text=True)


package = Path(offramp.__file__).parent
assert package.is_relative_to(sys.prefix)
files = {file.name for file in importlib.metadata.files("offramp")}
assert files >= {"py.typed", "_core.pyi", "offramp-config.cmake", "libofframp_cuda_libraries.so"}
assert files >= {"c.h", "offramp.pc", "backend.cpp"}
assert not [name for name in files if re.match(r"lib(cu|nv|tensorrt)", name)]

x, w = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
model = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["" : 20]> m (float[N,64] x) => (y) { y = MatMul(x, w) }'
)
model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
onnx.save(model, "m.onnx")
np.save("x.npy", x)

print(command("doctor"))
assert "tensorrt   100%" in command("compile m.onnx -o m.ofr --target sm89 --shape x=64x64")
command("run m.ofr --input x=x.npy -o y.npz")
np.testing.assert_allclose(np.load("y.npz")["y"], x @ w, atol=1e-4)
subprocess.run([package / "offramp", "run", "m.ofr", "--input", "x=x.npy"], check=True)

program = offramp.compile("m.onnx", backends=["onednn"])
assert [region["backend"] for region in program.report.to_dict()["regions"]] == ["onednn"]
np.testing.assert_allclose(program(x), x @ w, atol=1e-4)

loaded = {Path(x) for x in re.findall(r"/\S+\.so\S*", Path("/proc/self/maps").read_text())}
assert len([path for path in loaded if path.name.startswith("libgomp")]) == 1
if "--self-contained" in sys.argv:
    bundled = [path for path in loaded if re.match(r"lib(dnnl|fmt|gomp|protobuf|zip)", path.name)]
    assert len(bundled) == 5
    assert all(path.is_relative_to(sys.prefix) for path in bundled), bundled

if "--provider" in sys.argv:
    session = offramp.onnxruntime.session("m.onnx", backends=["onednn"], require_full=True)
    assert session.get_providers()[0] == offramp.onnxruntime.NAME
    np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ w, atol=1e-4)
