"""The page that --html writes, in headless Chromium."""

import json
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import offramp
from support import browser, command, models

ODD_NAMES = [
    "</script><script>alert(1)</script>",
    "<!--<script>",
    "\"'><img src=x onerror=alert(1)>",
    "{{page.css}} &amp; \\u003c `${x}`",
    "__proto__",
    "a\u202eb\u200fc\nd",
]

# Pairs of shown boxes that overlap without one holding the other, and boxes that leave their group.
MISPLACED = """() => {
  const faults = [];
  for (const holder of document.querySelectorAll("#graph, .open > [role=group]")) {
    const outer = holder.getBoundingClientRect();
    const boxes = [...holder.querySelectorAll(":scope > .box")].map(b => b.getBoundingClientRect());
    boxes.forEach((a, index) => {
      const { left, right, top, bottom } = a;
      if (!(left >= outer.left && right <= outer.right && top >= outer.top
            && bottom <= outer.bottom)) faults.push(["outside", a, outer]);
      for (const b of boxes.slice(0, index)) {
        const overlaps = left < b.right && b.left < right && top < b.bottom && b.top < bottom;
        if (overlaps) faults.push([a, b]);
      }
    });
  }
  return faults;
}"""

SPANS = """() => Object.fromEntries([...document.querySelectorAll(".node")].map(box => {
  const { top, bottom } = box.getBoundingClientRect();
  return [box.firstChild.title, [top, bottom]];
}))"""


def graph_of(nodes, outputs, first="x", dtype=TensorProto.FLOAT):
    ports = [helper.make_tensor_value_info(name, dtype, [4, 4]) for name in [first, *outputs]]
    graph = helper.make_graph(nodes, "test", ports[:1], ports[1:])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def chain(names, first="x"):
    values = [first, *(f"v{index}" for index in range(len(names)))]
    nodes = [
        helper.make_node(("Sin", "Tanh")[index % 2], [values[index]], [values[index + 1]], name)
        for index, name in enumerate(names)
    ]
    return graph_of(nodes, values[-1:], first)


def layered(layers=20):
    """Too many layers to start unfolded. One node of layer 7 is named for falling back."""
    names = [f"/body/layer.{layer}/{part}" for layer in range(layers) for part in ("a", "b", "c")]
    proto = chain(names)
    onnx.helper.set_metadata_props(
        proto.graph.node[22], {"pkg.torch.onnx.stack_trace": 'File "net.py", line 12, in forward'}
    )
    return proto


def explain_layered():
    return offramp.explain(layered(), target="sm89", fallback_nodes=["/body/layer.7/b"])


@pytest.fixture(scope="module")
def chromium():
    with browser.launched() as launched:
        yield launched


@pytest.fixture
def page(chromium):
    with browser.watched_page(chromium) as watched:
        yield watched


@pytest.fixture
def show(page, tmp_path):
    def show(report, title=""):
        report.save_html(tmp_path / "report.html", title)
        page.goto((tmp_path / "report.html").as_uri())

    return show


def style(locator, name):
    return locator.first.evaluate(f"box => getComputedStyle(box).{name}")


def selected(page):
    return page.locator("#details .name").text_content()


def test_a_reason_leads_to_its_node_inside_a_folded_module(page, show):
    report = explain_layered()
    (fallen,) = (node for node in report.to_dict()["nodes"] if node["reason"])
    show(report)
    assert page.locator(".node").count() == 0

    reason = page.locator("#overview section", has_text="Fallbacks").get_by_role("button")
    assert "net.py:12" in reason.text_content()
    reason.click()
    assert selected(page) == fallen["name"]
    assert fallen["reason"] in page.locator("#details .reason").text_content()
    boxes = page.locator(".node")
    backends = [box.get_attribute("data-backend") for box in boxes.all()]
    assert backends == ["tensorrt", fallen["backend"], "tensorrt"]
    first, second, third = (style(box, "backgroundColor") for box in boxes.all())
    assert first == third != second
    assert page.locator(".open path.crossing").last.get_attribute("d").count("M") == 2


def test_no_share_is_shown_of_work_that_depends_on_data(page, show):
    proto = models.model(
        """(float[4, 4] x, bool[4] keep) => (y) {
            h = MatMul(x, x) kept = Compress<axis = 0>(h, keep) y = MatMul(kept, x)
        }"""
    )
    show(offramp.explain(proto, target="sm89"))
    assert "FLOP + unknown" in page.locator("#subtitle").text_content()
    shares = page.locator("#overview .share", has_text="FLOPs").all_text_contents()
    assert shares == ["FLOPsunknown"] * 2


def test_the_keyboard_searches_moves_and_folds(page, show):
    show(explain_layered())
    keys = page.keyboard
    keys.press("/")
    keys.type("LAYER.12 sin")
    assert page.locator("#matches").text_content() == "2 found"
    assert page.locator(".count:visible").all_text_contents() == ["2"]

    steps = [
        ("Enter", "/body/layer.12/a"),
        ("Enter", "/body/layer.12/c"),
        ("Shift+Enter", "/body/layer.12/a"),
        ("ArrowDown", "/body/layer.12/a"),
        ("ArrowDown", "/body/layer.12/b"),
        ("ArrowLeft", "layer.12"),
        ("ArrowLeft", "layer.12"),
        ("ArrowDown", "layer.13"),
        ("ArrowRight", "layer.13"),
        ("ArrowRight", "/body/layer.13/a"),
        ("Home", "x"),
    ]
    for key, name in steps:
        keys.press(key)
        assert selected(page) == name, key
    assert page.locator(".node:visible").count() == 3
    assert page.locator(":focus").get_attribute("aria-selected") == "true"
    keys.press("Escape")
    assert page.locator(".marked, .count:visible").count() == 0


def test_names_are_only_ever_text(page, show):
    proto = chain(
        [*ODD_NAMES, *(f"/{name.replace('/', '')}/{i}" for name in ODD_NAMES for i in "ab")],
        ODD_NAMES[0],
    )
    show(offramp.explain(proto, target="sm89", fallback_ops=["Sin"]), title=ODD_NAMES[0])
    assert page.locator("h1").text_content() == ODD_NAMES[0]

    page.get_by_role("button", name="Unfold all").click()
    page.locator(".input").click()
    for name in [*ODD_NAMES[:-1], "a\\u202eb\\u200fc\\u000ad"]:
        page.keyboard.press("ArrowDown")
        assert selected(page) == name
    assert page.locator(".node").count() == len(proto.graph.node)
    assert page.locator("script, img").count() == 2
    assert "\u202e" not in page.locator("body").inner_text()


@pytest.mark.parametrize("seed", range(2))
def test_tangled_modules_are_drawn_downwards_with_no_overlap(page, show, seed):
    choose = random.Random(seed)
    nodes, values = [], ["x"]
    for index in range(150):
        module = "".join(f"/m{choose.randrange(2)}" for _ in range(choose.randrange(4)))
        operands = [choose.choice(values[-4:]), choose.choice(values)]
        nodes.append(helper.make_node("Sub", operands, [f"v{index}"], f"{module}/n{index}"))
        values.append(f"v{index}")
    unread = sorted(set(values) - {name for node in nodes for name in node.input})
    report = offramp.explain(graph_of(nodes, unread), backends=["reference"])
    show(report)
    page.get_by_role("button", name="Unfold all").click()
    assert page.evaluate(MISPLACED) == []

    spans = page.evaluate(SPANS)
    listed = report.to_dict()["nodes"]
    span_of = {node["outputs"][0]: spans[node["name"]] for node in listed}
    edges = [(v, node["outputs"][0]) for node in listed for v in node["inputs"] if v in span_of]
    assert len(edges) > 200
    assert all(span_of[source][1] < span_of[target][0] for source, target in edges)


def test_five_thousand_nodes_fold_even_with_no_modules(page, show):
    show(offramp.explain(chain([f"n{index}." for index in range(5000)]), backends=["reference"]))
    assert page.locator(".box").count() < 50
    page.get_by_role("searchbox").fill("n4321.")
    page.keyboard.press("Enter")
    assert selected(page) == "n4321."
    assert page.locator(".box").count() < 100
    assert 0 < page.locator(".marked").bounding_box()["y"] < 800

    page.get_by_role("button", name="Unfold all").click()
    assert page.locator(".node").count() == 5000
    assert 0 < page.locator(".marked").bounding_box()["y"] < 800


def test_it_follows_the_colour_scheme(page, show):
    show(offramp.explain(models.model("(float[2] x) => (float[2] x) {}")))
    assert page.locator(".box").count() == 2

    def brightness(name):
        return sum(json.loads(f"[{style(page.locator('body'), name)[4:-1]}]"))

    for scheme, sign in [("light", 1), ("dark", -1)]:
        page.emulate_media(color_scheme=scheme)
        assert sign * (brightness("backgroundColor") - brightness("color")) > 500


def test_bench_adds_times_and_precisions(page, tmp_path):
    proto = models.model(
        "(float[8, 8] x) => (float[8, 8] y) { [fc] h = MatMul(x, w) [act] y = Tanh(h) }",
        w=np.eye(8, dtype=np.float32) + 1,
    )
    onnx.save(proto, tmp_path / "net.onnx")
    flags = ["--backends", "reference", "--precision", "fp16", "--fp32-nodes", "act", "--profile"]
    flags += ["--iterations", "2", "--json", "--html", tmp_path / "times.html"]
    result = command.succeeds("bench", tmp_path / "net.onnx", *flags, program=command.NATIVE)
    (layer,) = (row for row in json.loads(result.stdout)["layers"] if row["kernel"] == "tanh")
    page.goto((tmp_path / "times.html").as_uri())
    assert page.locator("h1").text_content() == "net.onnx"

    page.locator(".node", has=page.locator(".tag")).click()
    assert selected(page).startswith("act")
    assert "Kept in fp32it is pinned by fp32_nodes" in page.locator("#details").text_content()
    number, unit = page.locator("#details dd").last.text_content().split()[:2]
    assert float(number) * {"µs": 1e-3, "ms": 1}[unit] == pytest.approx(layer["ms"], rel=0.01)


def test_contests_and_quantized_nodes_are_listed(page, tmp_path):
    path = tmp_path / "report.html"
    explain_layered().save_html(path)
    # Only a GPU holds a contest, so one is written into the page's data.
    entries = [
        {"candidate": "tensorrt", "ms": 1.5, "failure": ""},
        {"candidate": "cuda", "ms": None, "failure": "no compiler"},
    ]
    node = {"name": "/body/layer.3/a", "op": "sin", "source": "", "reason": "it is too small"}
    text = path.read_text()
    for key, item in [
        ("contests", {"nodes": [], "entries": entries, "winner": "tensorrt"}),
        ("kept_in_float", node),
        ("quantized", node | {"name": "/body/layer.3/c", "reason": ""}),
    ]:
        text = text.replace(f'"{key}":[]', f'"{key}":{json.dumps([item])}')
    path.write_text(text)
    page.goto(path.as_uri())

    contest = page.locator("#overview section", has_text="Contest").text_content()
    assert "tensorrt winstensorrt1.5 mscudadropped outno compiler" in contest
    page.get_by_role("button", name="it is too small").click()
    assert page.locator(".tag").all_text_contents() == ["float", "quantized"]
