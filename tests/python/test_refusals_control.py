"""Control flow, recurrent layers and sequences refuse what is malformed or unsupported, by name."""

import re

import numpy as np
import pytest

import offramp
from support import models

INPUTS = """float[2,3] x, float[T,3] v, float[5,2,3] s, float[1,4,3] w, float[1,4,4] r,
    bool c, bool[2] pair, int64 n, int32[3] lengths"""
WEIGHTS = {"yes": np.array(True), "zero": np.int64(0), "three": np.int64(3)}
SAME = "g () => (p) { p = Neg(x) }"
TWO = "q = SequenceConstruct(x, s)"


def branches(text):
    return f"If<then_branch = {SAME}, else_branch = f () => {text}>"


def loop(nodes, outputs="go, t"):
    return f"Loop<body = b (i, k, a) => ({outputs}) {{ go = Identity(k) {nodes} }}>"


def scan(attributes):
    return f"Scan<{attributes}, body = b (a) => (t) {{ t = Neg(a) }}>"


REFUSALS = {
    f"y = {branches('(p) { p = Cast<to=7>(x) }')}(c)": "must agree in element type and rank",
    f"y = {branches('(p, q) { p = Abs(x) q = Neg(x) }')}(c)": "2 values where 1",
    f"y = {branches('(p) { p = SequenceEmpty() }')}(c)": "a tensor or a sequence is not known",
    f"y = {branches('(p) { p = Unknown(x) }')}(c)": 'unsupported operator "Unknown"',
    f"y = {branches('(p) { p = Abs(y) }')}(c)": "cycle",
    f"y = {branches('(p) { p = Abs(x) }')}(pair)": "element counts",
    f"y = {branches('(p) { p = Abs(x) }')}(n)": "a condition must be bool",
    f"y = If<then_branch = {SAME}>(c)": "else_branch is missing",
    f"y = {loop('t = Neg(a)')}(n, c)": "has 3 inputs, but needs 2",
    f"y = {loop('t = Neg(a)', 'go')}(n, c, x)": "needs at least 2",
    f"y = {loop('t = Neg(s)')}(n, c, x)": "must keep its element type and rank",
    f"y = {loop('t = Neg(a)')}(c, c, x)": "trip count must be int64",
    f'y = {loop("t = Neg(a)")}("", yes, x)': "never ends",
    f"z, y = {loop('t = Concat<axis=0>(a, a)', 'go, t, t')}(three, yes, x)": "cannot stack",
    f"y = {scan('num_scan_inputs=2')}(x)": "num_scan_inputs is 2",
    f"y = {scan('num_scan_inputs=1')}(n)": "out of range for rank 0",
    f"y = {scan('num_scan_inputs=2')}(x, s)": "lengths of scanned tensors",
    f"y = {scan('num_scan_inputs=1, scan_output_axes=[2]')}(x)": "out of range for rank 2",
    f"y = {scan('num_scan_inputs=1, scan_input_axes=[0, 1]')}(x)": "has 2 values, but needs 1",
    f"y = {scan('num_scan_inputs=1, scan_input_directions=[2]')}(x)": "only 0 and 1",
    "y = RNN(x, w, r)": "floats in 3 axes",
    "y = RNN<hidden_size=5>(s, w, r)": "hidden_size",
    "y = LSTM(s, w, r)": "axis 1 of W",
    'y = RNN<direction="bidirectional">(s, w, r)': "axis 0 of W",
    'y = RNN<direction="up">(s, w, r)': 'no direction "up"',
    'y = RNN<activations=["Cos"]>(s, w, r)': 'activation "Cos"',
    'y = GRU<activations=["Relu"]>(s, w, r)': "needs 2 activations",
    'y = RNN(s, w, r, "", lengths)': "axis 0 of sequence_lens",
    'y = RNN<layout=1>(s, w, r, "", "", x)': "initial_h must have the shape",
    f"{TWO} y = Neg(q)": "input 0 must be a tensor, but is a sequence",
    f"{TWO} y = SequenceAt(q, three)": "position 3 is out of range",
    f"{TWO} y = SequenceAt(q, n)": "must have one rank",
    f"{TWO} y = SequenceInsert(q, n)": "both float32 and int64",
    "y = SequenceLength(x)": "must be a sequence",
    "q = SequenceEmpty() y = SequenceErase(q)": "out of range for a sequence of 0",
    "q = SequenceEmpty() y = ConcatFromSequence<axis=0>(q)": "the sequence is empty",
    "y = SplitToSequence(x, zero)": "must be positive",
    "q = Optional() y = OptionalGetElement(q)": "the optional is empty",
}


@pytest.mark.parametrize("nodes", REFUSALS)
def test_refusals(nodes):
    model = models.model(f"({INPUTS}) => (y) {{ {nodes} }}", **WEIGHTS)
    with pytest.raises(offramp.Error, match=re.escape(REFUSALS[nodes])):
        offramp.compile(model, backends=["reference"]).run(models.seeded_inputs(model, T=4))
