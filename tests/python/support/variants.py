"""Writes a case whose outputs are several calls on the same inputs, since engines are costly."""

from onnx.reference import ReferenceEvaluator

from support.cases import Case


def variants(name, declared, *calls, **settings):
    """Each call is text such as `Relu(x)`. One that has an `=` outside its attributes and after
    its results, such as `t = Relu(x)`, is a step for the others, and gives no output."""
    outputs = []
    nodes = []
    for call in calls:
        if "=" in call.partition("<")[0]:
            nodes.append(call)
        else:
            outputs.append(f"y{len(outputs)}")
            nodes.append(f"{outputs[-1]} = {call}")
    body = "\n".join(nodes)
    return Case(name, f"({declared}) => ({', '.join(outputs)}) {{ {body} }}", **settings)


def by_onnx_reference(case):
    """For where ONNX Runtime has no kernel, or departs from ONNX's own cases."""
    case.oracle = lambda **inputs: ReferenceEvaluator(case.model()).run(None, inputs)
    return case
