import numpy as np

from support.cases import Case

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "back": np.int64(-2)}

CASES = [
    Case(
        "sequence_edits",
        """(float[N,2] a, float[T,2] b) => (joined, picked, length) {
            empty = SequenceEmpty()
            single = SequenceInsert(empty, b)
            first = SequenceAt(single, zero)
            c = Exp(a)
            pair = SequenceConstruct(a, first)
            three = SequenceInsert(pair, c, back)
            same = Identity(three)
            fewer = SequenceErase(same, one)
            joined = ConcatFromSequence<axis=0>(fewer)
            fewest = SequenceErase(three)
            picked = SequenceAt(fewest, back)
            length = SequenceLength(three)
        }""",
        weights=NUMBERS,
    ),
    Case(
        "sequence_split_and_mapped",
        """(float[N,5] x, float[N,1] bias, int64 at) => (stacked, uneven, sized, chosen) {
            columns = SplitToSequence<axis=-1, keepdims=0>(x)
            stacked = ConcatFromSequence<axis=0, new_axis=1>(columns)
            chosen = SequenceAt(columns, at)
            pairs = SplitToSequence<axis=1>(x, two)
            shifted = SequenceMap<body = b (float[N,?] p, float[N,1] q) => (float[N,?] r) {
                r = Add(p, q)
            }>(pairs, bias)
            uneven = ConcatFromSequence<axis=1>(shifted)
            parts = SplitToSequence<axis=1>(x, lengths)
            sized = SequenceAt(parts, one)
        }""",
        weights=NUMBERS | {"lengths": np.array([1, 4])},
    ),
    Case(
        "sequence_grown_by_a_loop",
        """(float[3,N] x) => (y, rows) {
            parts = SplitToSequence(x)
            count = SequenceLength(parts)
            empty = SequenceEmpty()
            all, rows = Loop<body = b (int64 i, bool c, seq(float[1,N]) s) => (go, t, e) {
                go = Identity(c)
                part = SequenceAt(parts, i)
                e = Exp(part)
                t = SequenceInsert(s, e, zero)
            }>(count, "", empty)
            y = ConcatFromSequence<axis=1>(all)
        }""",
        weights=NUMBERS,
    ),
    Case(
        "sequence_and_optional_from_a_branch",
        """(float[N] x, bool c) => (y, present, absent) {
            e = Exp(x)
            pair = If<then_branch = t () => (s) { s = SequenceConstruct(x, e) },
                      else_branch = f () => (s) { n = Neg(x) s = SequenceConstruct(e, n) }>(c)
            some = Optional(pair)
            none = Optional<type: type_proto = float[N]>()
            present = OptionalHasElement(some)
            absent = OptionalHasElement(none)
            held = OptionalGetElement(some)
            y = ConcatFromSequence<axis=0>(held)
        }""",
    ),
]
