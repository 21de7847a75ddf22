from support.cases import Case
from support.models import floats

CASES = [
    Case("matmul_batched", "(float[N,3,4] a, float[N,4,5] b) => (y) { y = MatMul(a, b) }"),
    Case(
        "matmul_by_a_constant",
        "(float[12,128,64] x) => (y) { y = MatMul(x, w) }",
        weights={"w": floats(64, 64) / 8},
    ),
]
