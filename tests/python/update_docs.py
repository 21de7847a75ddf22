"""Writes the generated tables in docs/."""

import collections
import re
from pathlib import Path

import onnx

import offramp
from offramp import _core
from operator_cases import CASES
from support import node_cases

DOCS = Path(__file__).parents[2] / "docs"
BACKENDS = ("reference", "onednn", "cuda", "tensorrt")


def _only_operator(model):
    names = {f"{node.domain}.{node.op_type}".lstrip(".") for node in model.graph.node}
    return names.pop() if len(names) == 1 else None


def _cases_by_operator():
    cases = collections.defaultdict(list)
    models = [case.with_constant_parameters().model for case in node_cases.all_cases().values()]
    for model in models + [case.model() for case in CASES]:
        cases[_only_operator(model)].append(model)
    return cases


def _reasons(model, backend):
    """Why the back end does not take the whole model. None if it takes nothing of it."""
    try:
        report = offramp.explain(model, backends=[backend], target="sm89").to_dict()
    except offramp.Error:
        return None
    if backend == "onednn":
        return set() if any(node["backend"] == backend for node in report["nodes"]) else None
    reasons = {node["reason"].removeprefix(f"{backend}: ") for node in report["nodes"]}
    return {reason for reason in reasons if reason and "is not worth" not in reason}


def _row(name, models):
    if not models:
        return f"| {name} | 0 | | | | | |\n"
    reasons = {backend: [_reasons(model, backend) for model in models] for backend in BACKENDS}
    counts = [reasons[backend].count(set()) for backend in BACKENDS]
    cells = ["all" if count == len(models) else count or "" for count in counts]
    limits = sorted(set().union(*filter(None, reasons["tensorrt"])))
    shown = "; ".join(limits[:3]) + ("; ..." if limits[3:] else "")
    return f"| {' | '.join(map(str, [name, len(models), *cells, shown]))} |\n"


def operators():
    cases, known = _cases_by_operator(), _core.onnx_operators()
    defined = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    return (
        "| Operator | Cases | `reference` | `onednn` | `cuda` | `tensorrt` "
        + "| Why not on TensorRT |\n"
        + "| --- " * 7
        + "|\n"
        + "".join(_row(name, cases[name]) for name in known)
        + f"\nRefused by name: {', '.join(sorted(defined - set(known)))}.\n"
    )


GENERATORS = {"options": _core.options_table, "operators": operators}


def updated(text):
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(?=<!-- end -->)",
        lambda match: match[1] + GENERATORS[match[2]](),
        text,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(updated(page.read_text()))
