"""What it means for a checkpoint's weights to stay packed."""

import re

import offramp
from support import checks


def reasons(compiled):
    """Why each quantized layer was expanded to floats. Empty for one that was not."""
    return [layer["reason"] for layer in compiled.report.to_dict()["quantized"]]


def results_of(options, model, inputs):
    """Those reasons, and the outputs."""
    program = offramp.compile(model, **options)
    return reasons(program), list(program.run(inputs).values())


def saved_bytes(compiled, folder):
    compiled.save(folder / "packed.ofr")
    return (folder / "packed.ofr").stat().st_size


def assert_packed(compiled, folder, source_bytes, layers=None):
    """On its back end, and in a file that is little larger than what it was made from."""
    found = reasons(compiled)
    assert found == [""] * (layers or len(found) or 1), found
    size = saved_bytes(compiled, folder)
    assert size < 1.1 * source_bytes + 20_000, f"{size} bytes, from {source_bytes}"


def keepers_on_a_gpu(model, **options):
    """The back ends that get the layers by default. Each must keep them packed."""
    target = {} if checks.HAS_GPU else {"target": "sm90"}
    report = offramp.explain(model, **target, **options).to_dict()
    assert {layer["reason"] for layer in report["quantized"]} == {""}
    assert {node["backend"] for node in report["nodes"]} <= {"tensorrt", "cuda"}
    return {layer["backend"] for layer in report["quantized"]}


def assert_streamed_on_sm90(model, capfd, **options):
    """Compiles it, and fails unless the matrix units' kernel can do each product of codes."""
    capfd.readouterr()
    offramp.set_log_level("debug")
    try:
        offramp.compile(model, **checks.CUDA, target="sm90", reproducible=True, **options)
    finally:
        offramp.set_log_level("warning")
    steps = re.findall(r"a step does (.*) by one of: (.*)", capfd.readouterr().err)
    variants = [ways for operators, ways in steps if "unpack" in operators.split(", ")]
    assert variants
    assert all("stream" in ways for ways in variants), variants
