import numpy as np

from operator_cases.movement import ints
from support.cases import Case


def reals(**numbers):
    return {name: np.float32(number) for name, number in numbers.items()}


CASES = [
    Case(
        "constants_in_every_form",
        """(float[2] x, int64[2] n) => (a, b, c, d) {
            one = Constant<value_float=1.5>()
            several = Constant<value_floats=[1.0, 2.0]>()
            whole = Constant<value_int=3>()
            wholes = Constant<value_ints=[4, 5]>()
            a = Add(x, one)
            b = Add(x, several)
            c = Add(n, whole)
            d = Add(n, wholes)
        }""",
    ),
    Case(
        "tensors_from_a_shape",
        """(float[M,T] x) => (zeros, sevens, eye, shifted, tail) {
            shape = Shape(x)
            zeros = ConstantOfShape(shape)
            sevens = ConstantOfShape<value=int64[1] {7}>(shape)
            eye = EyeLike(x)
            shifted = EyeLike<k=-1, dtype=6>(x)
            tail = Shape<start=-1, end=9>(x)
        }""",
    ),
    Case(
        "ranges_over_a_size",
        """(float[H] x) => (up, down, real) {
            n = Size(x)
            up = Range(one, n, three)
            down = Range(n, one, back)
            limit = Cast<to=1>(n)
            real = Range(start, limit, step)
        }""",
        weights=ints(one=1, three=3, back=-2) | reals(start=0, step=2),
    ),
    Case(
        "range_with_a_fractional_step",
        """(float[W] x) => (y) {
            n = Size(x)
            limit = Cast<to=1>(n)
            y = Range(start, limit, step)
        }""",
        weights=reals(start=1.2, step=2.2),
        inputs={"x": np.zeros(15, np.float32)},
        oracle=lambda x: [np.float32([1.2, 3.4, 5.6, 7.8, 10, 12.2, 14.4])],
        falls_back="depend on the data",
    ),
    Case(
        "sizes_computed_in_floats",
        """(float[H,W] x) => (scaled, windows, halved) {
            shape = Shape(x)
            real = Cast<to=1>(shape)
            product = Mul(real, scale)
            floor = Floor(product)
            larger = Cast<to=7>(floor)
            scaled = ConstantOfShape(larger)
            quotient = Div(real, seven)
            ceiling = Ceil(quotient)
            count = Cast<to=7>(ceiling)
            windows = ConstantOfShape(count)
            difference = Sub(seven, real)
            half = Div(difference, two)
            halved = Cast<to=7>(half)
        }""",
        weights=reals(scale=1.5, seven=7, two=2),
    ),
]
