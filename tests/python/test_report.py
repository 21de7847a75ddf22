"""The report's values and FLOPs, its summary, and the dumps."""

import json

import numpy as np
import onnx
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import offramp
from support import command, models

# TensorRT has no float64, so the middle falls back.
SPLIT = models.model(
    """(float[batch, 8] x) => (float[batch, 8] y, float[batch, 8] h) {
        [fc] h = MatMul(x, w)
        [widen] d = Cast<to = 11>(h)
        [wave] s = Sin(d)
        [narrow] n = Cast<to = 1>(s)
        [skip] y = Add(n, x)
    }""",
    w=models.floats(8, 8),
)
SHAPES = {"x": ((1, 8), (4, 8), (16, 8))}
TARGET = {"target": "sm89", "backends": ["tensorrt"]}


class Products(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = torch.nn.Conv2d(4, 8, 3, stride=2, groups=2, bias=False)
        self.up = torch.nn.ConvTranspose2d(8, 6, 3, stride=2, bias=False)
        self.linear = torch.nn.Linear(9, 5, bias=False)

    def forward(self, x):
        x = self.up(self.down(x))
        keys = x[:, :, :4]
        return (x @ keys.mT).softmax(-1) @ self.linear(keys)


def test_flops_of_products_are_those_that_pytorch_counts():
    module, x = Products().eval(), torch.randn(2, 4, 9, 9)
    with FlopCounterMode(display=False) as counter:
        module(x)
    nodes = offramp.explain(
        module, example_inputs=(x,), target="sm89", backends=["cuda"]
    ).to_dict()["nodes"]
    products = [
        n for n in nodes if n["op"] in ("convolution", "deconvolution", "matmul", "attention")
    ]
    assert len({node["op"] for node in products}) == 4
    assert sum(node["flops"] for node in products) == counter.get_total_flops()


def test_a_loop_counts_its_body_each_time():
    proto = models.model(
        """(float[4, 4] x, float[5, 4, 4] rows) => (float[4, 4] y) {
            y = Scan<num_scan_inputs = 1,
                     body = step (float[4, 4] a, float[4, 4] b) => (float[4, 4] c) {
                c = MatMul(a, b)
            }>(x, rows)
        }"""
    )
    nodes = offramp.explain(proto, backends=["reference"]).to_dict()["nodes"]
    assert sum(node["flops"] for node in nodes) == 5 * 2 * 4**3


@torch.library.custom_op("tests::heavy", mutates_args=())
def heavy(x: torch.Tensor) -> torch.Tensor:
    return x @ x.T @ x


heavy.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    "rest",
    [
        heavy,
        lambda x: x[x[:, 0] > 0].double() @ x.double(),
        lambda x: torch.cond(x.sum() > 0, lambda y: y @ y, torch.neg, (x.double(),)),
    ],
    ids=["in PyTorch", "sizes from data", "branch"],
)
def test_no_share_is_claimed_of_work_that_is_unknown(rest):
    module = torch.nn.Module()
    module.forward = lambda x: rest(x @ x)
    report = offramp.explain(module, example_inputs=torch.randn(8, 8), **TARGET)
    first, *shares = repr(report).splitlines()[:3]
    assert "FLOP and the unknown work of" in first
    assert all("an unknown share of FLOPs" in line for line in shares)
    nodes = report.to_dict()["nodes"]
    assert (nodes[0]["flops"], nodes[0]["flops_are_known"]) == (2 * 8**3, True)
    assert not all(node["flops_are_known"] for node in nodes)


def test_regions_name_what_crosses_their_borders():
    report = offramp.explain(SPLIT, shapes=SHAPES, **TARGET).to_dict()
    values = report["values"]

    def names(positions):
        return [values[position]["name"] for position in positions]

    borders = [(r["backend"], names(r["inputs"]), names(r["outputs"])) for r in report["regions"]]
    assert borders == [
        ("tensorrt", ["x"], ["h"]),
        ("reference", ["h"], ["narrow"]),
        ("tensorrt", ["narrow", "x"], ["y"]),
    ]
    assert names(report["inputs"]) == ["x"]
    assert names(output["value"] for output in report["outputs"]) == ["y", "h"]
    product = report["nodes"][0]
    operands = [(values[v]["type"], values[v]["is_constant"]) for v in product["inputs"]]
    assert operands == [("float32[batch, 8]", False), ("float32[8, 8]", True)]
    assert (report["sizes"], product["flops"]) == ({"batch": 4}, 2 * 4 * 8 * 8)


def test_a_repeated_name_skips_the_numbers_that_the_model_has_taken():
    proto = models.model(
        "(float[2, 8] x) => (y) { a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w) }",
        w=models.floats(8, 8),
    )
    for node, name in zip(proto.graph.node, ["fc#2", "fc", "fc"], strict=True):
        node.name = name
    nodes = offramp.explain(proto, backends=["reference"]).to_dict()["nodes"]
    assert [node["name"] for node in nodes] == ["fc#2", "fc", "fc#3"]
    assert len(offramp.explain(proto, precision="int4").to_dict()["quantized"]) == 3


def test_the_summary_gives_shares_and_borders():
    lines = repr(offramp.explain(SPLIT, shapes=SHAPES, **TARGET)).splitlines()
    assert lines[:6] == [
        "5 nodes, placed for sm89: 576 FLOP at batch=4",
        "  tensorrt  40.0% of nodes, 94.4% of FLOPs: 2 nodes in 2 regions",
        "  reference 60.0% of nodes,  5.6% of FLOPs: 3 nodes in 1 region",
        "Region 0: 1 node on tensorrt",
        '  in   "x" float32[batch, 8]',
        '  out  "h" float32[batch, 8]',
    ]


def test_the_summary_of_many_regions_and_reasons_fits_a_screen():
    lengths = range(4100, 4130)
    steps = " ".join(
        f"p{n} = Pad(v{n}, grow) t{n} = Tanh(p{n}) v{n + 1}, i{n} = TopK<axis=1>(t{n}, k{n})"
        for n in lengths
    )
    proto = models.model(
        f"(float[1, 4100, 2] v4100) => (float[1, 4130, 2] v4130) {{ {steps} }}",
        grow=np.array([0, 0, 0, 0, 1, 0]),
        **{f"k{n}": np.array([n + 1]) for n in lengths},
    )
    lines = repr(offramp.explain(proto, **TARGET)).splitlines()
    assert sum(-(-len(line) // 100) for line in lines) <= 40
    assert sum("fell back, because" in line for line in lines) >= 3
    assert sum("more regions" in line or "more reasons" in line for line in lines) == 2


def test_a_loaded_or_cached_program_reports_the_same(tmp_path):
    options = {"shapes": SHAPES, "precision": "fp16", "fp32_nodes": ["fc"], "cache_dir": tmp_path}
    options["backends"] = ["reference"]
    program = offramp.compile(SPLIT, **options)
    program.save(tmp_path / "m.ofr")
    report = program.report.to_dict()
    assert report["sizes"] == {"batch": 4}
    assert offramp.explain(SPLIT, **options).to_dict() == report
    assert offramp.load(tmp_path / "m.ofr").report.to_dict() == report
    assert offramp.compile(SPLIT, **options).report.to_dict() == report | {"from_cache": True}


def test_a_page_is_not_written_over_the_model_or_into_no_folder(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(SPLIT, path)
    for page, message in [(path, "would replace a file"), (tmp_path / "no/p.html", "its folder")]:
        assert (
            message in command.run("explain", path, "--html", page, program=command.NATIVE).stderr
        )
    assert onnx.load(path) == SPLIT
    with pytest.raises(offramp.Error, match="cannot write"):
        offramp.explain(SPLIT).save_html(tmp_path / "no/p.html")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_dumps_show_each_stage_and_outlast_a_cache_hit(tmp_path):
    proto = models.model(
        "(float[2] x) => (float[2] y) { k = Mul(x, one) y = Tanh(k) }", one=np.float32(1)
    )
    options = {"backends": ["reference"], "precision": "fp16", "cache_dir": tmp_path / "cache"}
    stages = ["import", "simplify_arithmetic", "recognize_gelu", "precision"]
    first = offramp.compile(proto, dump_dir=tmp_path / "a/b", dump_after=stages, **options)
    plain = offramp.compile(proto, **options)
    again = offramp.compile(proto, dump_dir=tmp_path / "c", dump_after=["all"], **options)
    assert [p.report.to_dict()["from_cache"] for p in (first, plain, again)] == [False, True, True]

    chosen, everything = contents(tmp_path / "a/b"), contents(tmp_path / "c")
    assert chosen.items() < everything.items()
    *names, placed, layers = sorted(chosen)
    assert [name[3:-4] for name in names] == stages
    assert (placed, layers) == ("placed.txt", "tensorrt.json")
    assert ["= binary" in chosen[name] for name in names] == [True, False, False, False]
    assert ["float16" in chosen[name] for name in names] == [False, False, False, True]


def test_layers_are_dumped_alike_by_explain_compile_and_load(tmp_path):
    offramp.explain(SPLIT, dump_dir=tmp_path / "explained", **TARGET)
    engines = json.loads((tmp_path / "explained/tensorrt.json").read_text())
    assert [engine["region"] for engine in engines] == [0, 2]
    assert any(layer["kind"] == "matrix_multiply" for layer in engines[0]["layers"])

    program = offramp.compile(SPLIT, dump_dir=tmp_path / "compiled", **TARGET)
    program.save(tmp_path / "m.ofr")
    offramp.load(tmp_path / "m.ofr", dump_dir=tmp_path / "loaded")
    assert contents(tmp_path / "compiled") == contents(tmp_path / "explained")
    assert contents(tmp_path / "loaded") == contents(tmp_path / "explained")
    assert b"dump_dir" not in (tmp_path / "m.ofr").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dump_after": ["fold"]}, "dump_after needs dump_dir"),
        ({"dump_after": ["../x"], "dump_dir": "/dev/null/d"}, "the stages are import, unify_sizes"),
        ({"dump_dir": "/dev/null/d"}, "cannot make the folder"),
    ],
)
def test_bad_dump_options_are_refused(options, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(SPLIT, **options)
