import numpy as np

from support.cases import Case
from support.models import floats


def einsum_case(name, inputs, equations):
    """`equations` maps each equation to its operands, which have names of one letter."""
    nodes = {
        f"y{index}": f'Einsum <equation = "{equation}"> ({", ".join(operands)})'
        for index, (equation, operands) in enumerate(equations.items())
    }
    body = " ".join(f"{y} = {node}" for y, node in nodes.items())

    def oracle(**values):
        return [np.einsum(text, *map(values.get, names)) for text, names in equations.items()]

    return Case(name, f"({inputs}) => ({', '.join(nodes)}) {{ {body} }}", oracle=oracle)


def determinants(**matrices):
    return [np.linalg.det(x.astype(float)).astype(x.dtype) for x in matrices.values()]


CASES = [
    Case(
        "matmul_of_every_rank",
        """(float[N,3,T] a, float[M,1,T,5] b, float[T] v) => (stretched, left, right, dot) {
            stretched = MatMul(a, b)  left = MatMul(v, b)  right = MatMul(a, v)  dot = MatMul(v, v)
        }""",
    ),
    Case(
        "matmul_by_a_constant",
        "(float[12,128,64] x) => (y) { y = MatMul(x, w) }",
        weights={"w": floats(64, 64) / 8},
    ),
    Case(
        "matmul_of_integers",
        "(int64[N,3,4] a) => (y) { y = MatMul(a, w) }",
        weights={"w": np.arange(8).reshape(4, 2) + 2**55},
    ),
    Case(
        "matmul_of_integers_with_a_depth_that_varies",
        "(int32[N,T] a, int32[T,3] b) => (y) { y = MatMul(a, b) }",
        falls_back="no matmul on int32",
    ),
    Case(
        "gemm_with_every_setting",
        """(float[T,N] a, float[M,T] b, float[N,1] c) => (y) {
            y = Gemm <transA = 1, transB = 1, alpha = 0.5, beta = -2.0> (a, b, c)
        }""",
    ),
    einsum_case(
        "einsum_of_one_operand",
        "float[T,T] s, float[T,N,T,T] c, float[N,M,3] x",
        {"ii": "s", "ii->i": "s", "iaii->ai": "c", "bAa": "x", "...j->...": "x", "i...->...i": "x"},
    ),
    einsum_case(
        "einsum_of_several_operands",
        "float[N,2,T,4] q, float[N,2,M,4] k, float[1,M,4] m, float[4] v, float[1] u",
        {
            "bhtd, bhmd -> bhtm": "qk",
            "bhtd,bgmd->mtb": "qk",
            "...td,...md": "qm",
            "bhtd,bhmd,d->hb": "qkv",
            "i,j": "vv",
            "i,i": "vu",
            "bhtd,bhtd->bhtd": "qq",
        },
    ),
    Case(
        "small_determinants",
        """(float[N,1,1] a, float[2,2] b, float[N,M,3,3] c) => (x, y, z) {
            x = Det(a)  y = Det(b)  z = Det(c)
        }""",
        oracle=determinants,
    ),
    Case(
        "large_and_singular_determinants",
        "(float[N,T,T] a, float[4,4] b) => (x, y) { x = Det(a)  y = Det(b) }",
        inputs={"b": np.eye(4, k=1, dtype=np.float32)},
        oracle=determinants,
    ),
]
