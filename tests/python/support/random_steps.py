"""The statements of random PyTorch modules. Each function writes one, given a `Draft`.

Elements are small multiples of a half, so that sums are exact and comparisons cannot differ by
rounding. A result that does round is only returned.
"""

import torch


@torch.library.custom_op("random_steps::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous() * 2


twice.register_fake(lambda x: x.new_empty(x.shape))


@torch.library.custom_op("random_steps::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


def view(d):
    x = d.pick(rank=1)
    one, other, fixed = d.axis(x), d.axis(x), d.fixed_axis(x)
    choices = [
        f"{x}.transpose({one}, {other})",
        f"{x}.permute({d.order(x)})",
        f"{x}.movedim({one}, {other})",
        f"{x}.unsqueeze({one})",
        f"{x}.select({one}, {d.choice(0, -1)})",
        f"{x}[None, ...]",
        f"{x}.diagonal({d.choice(0, 0, 1, -1)}, {one}, {other})",
        f"{x}.detach()",
        f"{x}.view_as({x})",
        f"{x}.view(-1)",
        f"{x}.view(torch.int32).view(torch.float32)",
    ]
    if fixed is not None:
        size, before = x.value.shape[fixed], ":, " * fixed
        start = d.below(size + 1)
        choices += [
            f"{x}[{before}{start}:]",
            f"{x}[{before}:{start}]",
            f"{x}[{before}{d.below(2)}::{d.choice(2, 3)}]",
            f"{x}[{before}-{d.below(size) + 1}:]",
            f"{x}.narrow({fixed}, {start // 2}, {(size + 1) // 2})",
            f"{x}.chunk(2, {fixed})[-1]",
            f"{x}.split(2, {fixed})[0]",
            f"{x}.unbind({fixed})[{d.below(size)}]",
            f"{x}.squeeze({fixed})",
            f"{x}.unflatten({fixed}, (2, -1))",
        ]
    d.define(d.choice(*choices), like=x)


def view_of_a_size_that_varies(d):
    x = d.pick(rank=1)
    d.define(d.choice(f"{x}[1:]", f"{x}[:-1]", f"{x}[-1:]", f"{x}[:1]", f"{x}[::2]"), like=x)


def repeating_view(d):
    x = d.pick(rank=1)
    choices = [f"{x}.expand(2, *{x}.shape)", f"{x}.unsqueeze(-1).expand(*{x}.shape, 3)"]
    if (fixed := d.fixed_axis(x)) is not None:
        choices.append(f"{x}.unfold({fixed}, 2, 1)")
    d.define(d.choice(*choices), like=x, repeats=True)


def undeclared_view(d):
    """Their schemas do not say that the result is the operand."""
    x = d.pick()
    choices = [
        f"F.dropout({x}, 0.5, False)",
        f"F.alpha_dropout({x}, 0.5, False)",
        f"{x}.type_as({x})",
        f"{x}.to({x}.dtype)",
        f"torch.atleast_2d({x})",
        f"torch.broadcast_tensors({x}, {x})[1]",
        f"torch.einsum('...a->a...', {x})",
        f"+{x}",
    ]
    d.define(d.choice(*choices), like=x)


def view_or_copy(d):
    x = d.pick()
    choices = [f"{x}.reshape(-1)", f"{x}.flatten()", f"{x}.flatten(-2)", f"{x}.ravel()"]
    # An export does not show a `contiguous` that copied nothing.
    if d.has_module or x.is_input:
        choices += [f"{x}.contiguous()"] * 3 + [f"{x}.contiguous().view(-1)"]
    d.define(d.choice(*choices), like=x)


def strided_view(d):
    x = d.pick(rank=1)
    sizes, strides = (d.choice(1, 2), d.choice(2, 3)), (d.below(4), d.choice(1, 2))
    offset = d.choice("", "", ", 0", ", 1")
    d.define(f"{x}.as_strided({sizes}, {strides}{offset})", like=x, repeats=True)


def copy(d):
    x = d.pick()
    choices = [
        f"{x}.clone()",
        f"{x}.clone(memory_format=torch.contiguous_format)",
        f"{x}.to(torch.float32, copy=True)",
        f"{x}.double().float()",
        f"{x}.flip({d.axis(x)})",
        f"{x}.roll(1, {d.axis(x)})",
        f"torch.cat([{x}, {d.partner(x)}], {d.axis(x)})",
        f"torch.stack([{x}, {d.partner(x)}], {d.axis(x)})",
        f"F.pad({x}, (1, 0), value=2)",
        f"{x}.tril()",
        f"torch.full_like({x}, {d.number()})",
        f"{x}.new_zeros({x}.shape)",
    ]
    d.define(d.choice(*choices))


def arithmetic(d):
    x = d.pick()
    y = d.partner(x)
    choices = [
        *(f"{x} {sign} {y}" for sign in "+-*"),
        *(f"{x} {sign} {d.number()}" for sign in "+-*"),
        *(f"{x}.{name}()" for name in ("abs", "neg", "relu", "floor", "sign")),
        f"{x}.nan_to_num(1, 8, -8)",
        f"{x}.clamp(-2, 3)",
        f"torch.maximum({x}, {y})",
        f"torch.fmin({x}, {y})",
        f"torch.where({x} > {y}, {x}, {d.number()})",
        f"{x}.masked_fill({y}.isnan(), 0)",
        f"({x} != {y}).float()",
        f"{x} * {x}.shape[0]",
        f"{x} + torch.arange({x}.shape[-1], device={x}.device)",
    ]
    d.define(d.choice(*choices))


def reduction(d):
    x = d.pick(rank=1)
    axis, keep = d.axis(x), d.choice(False, True)
    choices = [
        *(f"{x}.{name}({axis}, {keep})" for name in ("sum", "amax", "amin", "nansum")),
        f"{x}.max({axis}, {keep})[0]",
        f"{x}.argmax({axis}, {keep}).float()",
        f"{x}.isinf().any({axis}, {keep}).float()",
        f"{x}.cumsum({axis})",
        f"{x}.sort({axis})[0]",
        f"{x} @ {x}.mT",
    ]
    d.define(d.choice(*choices))


def rounded_result(d):
    x = d.pick()
    choices = [
        *(f"{x}.{name}()" for name in ("tanh", "sigmoid", "sqrt", "mean")),
        f"{x}.softmax({d.axis(x)})",
        f"{x}[{x} > 0]",
        f"{x} / ({d.partner(x)}.abs() + 1)",
    ]
    d.give(d.choice(*choices))


def write(d):
    x = d.pick(writable=True)
    y, number = d.operand_for(x), d.number()
    choices = [
        f"{x}.add_({number})",
        f"{x}.add_({y})",
        f"{x}.sub_({y}, alpha=2)",
        f"{x}.mul_({number})",
        f"{x} += {y}",
        f"{x}.copy_({y})",
        f"{x}.fill_({number})",
        *(f"{x}.{name}_()" for name in ("zero", "neg", "relu", "abs")),
        f"{x}.clamp_(-1, 2)",
        f"{x}.masked_fill_({y} > 0, {number})",
        f"{x}[{y} < 1] = {number}",
        f"{x}[{d.choice(0, -1)}] = {number}",
        f"{x}[..., :1] = {y}[..., -1:]",
        f"{x}[..., -1] *= 2",
        f"F.relu({x}, inplace=True)",
        f"torch.add({y}, {number}, out={x})",
    ]
    # An export makes a graph of such a block.
    d.run(("with torch.enable_grad(): " if d.chance(0.04) else "") + d.choice(*choices))


def layout_change(d):
    x = d.pick(rank=1)
    d.define(d.choice(f"{x}.clone()", f"{x}.view_as({x})"), like=x)
    y = d.variables[-1]
    d.run(d.choice(f"{y}.unsqueeze_(0)", f"{y}.transpose_({d.axis(y)}, {d.axis(y)})"))


def indexed_read(d):
    x = d.pick(rank=1)
    # Where nothing is read, some of PyTorch's kernels check the indices and some do not.
    if x.value.numel() == 0:
        return
    axis = d.axis(x)
    choices = [
        f"{x}.index_select({axis}, index)",
        f"{x}[index]",
        f"{x}[..., index]",
        f"F.embedding(index, {x})",
        f"{x}.gather(-1, index.expand(*{x}.shape[:-1], 2))",
    ]
    d.define(d.choice(*choices))
    d.give(f"{d.variables[-1]}.clone()")


def indexed_write(d):
    x = d.pick(rank=1, writable=True)
    if x.value.numel() == 0:
        return
    axis = d.axis(x)
    ones = f"torch.ones_like({x}.narrow({axis}, 0, 1))"
    choices = [
        f"{x}[index] = {d.number()}",
        f"{x}.index_fill_({axis}, index, {d.number()})",
        f"{x}.index_copy_({axis}, index[:1], {ones})",
        f"{x}.index_add_({axis}, index[1:], {ones})",
        f"{x}.scatter_(-1, index.expand(*{x}.shape[:-1], 2), {d.number()})",
    ]
    d.run(d.choice(*choices))
    d.give(f"{x}.clone()")


def missing_operator(d):
    """Offramp lacks these, so PyTorch decomposes or runs them."""
    x = d.pick(writable=True)
    d.choice(
        lambda: d.give(f"torch.special.bessel_j0({x})"),
        lambda: d.give(f"torch.special.softmax({x}, -1)"),
        lambda: d.define(f"torch.ops.random_steps.twice({x})"),
        lambda: d.run(f"torch.ops.random_steps.bump({x})"),
    )()


def branch_on_size(d):
    x = d.pick(rank=1)
    test = d.choice("> 1", "== 1", "!= 0", "< 9")
    d.define(f"{x} * 2 if {x}.shape[0] {test} else {x} + 100")


def branch_on_strides(d):
    x = d.pick()
    d.define(f"{x} * 2 if {x}.is_contiguous() else {x} + 100")


def assignment(d):
    holder = d.choice("self", "self.inner") if d.has_module else "self"
    name = d.add_tensor(holder, (), is_buffer=not d.has_module or d.chance(0.6))
    if d.chance(0.8 if d.has_module else 0.3):
        d.define(name)
        d.variables[-1].is_writable = False
    d.run(f"{name} = {name} + {d.pick()}.nan_to_num(1, 1, 1).sum()")
    d.give(f"{name} * 1")


def python_state(d):
    x, name = d.pick(), f"self.kept{len(d.setup)}"
    first, statement, result = d.choice(
        ("0", f"{name} += 1", f"{x} * {name}"),
        ("[]", f"{name}.append({x}.sum())", f"sum({name})"),
        ("None", f"{name} = {x} + 1 if {name} is None else {name}", f"{name} * 1"),
        ("None", f"{name} = {x} + 1", f"{name} * 2"),
        ("{}", f"{name}.setdefault(0, torch.arange(3.0, device={x}.device))", f"{name}[0] + 1"),
        ("False", f"{name} = True", f"{x} + {name}"),
    )
    d.prepare(f"{name} = {first}")
    d.run(statement)
    d.give(result)


# How often each is drawn.
STEPS = {
    view: 200,
    view_of_a_size_that_varies: 15,
    repeating_view: 25,
    undeclared_view: 60,
    view_or_copy: 70,
    strided_view: 5,
    copy: 70,
    arithmetic: 130,
    reduction: 50,
    rounded_result: 25,
    write: 250,
    layout_change: 15,
    indexed_read: 35,
    indexed_write: 35,
    branch_on_size: 6,
    assignment: 10,
}

# A file gets no help from PyTorch.
PYTHON_STEPS = {missing_operator: 8}

# An export cannot show these.
MODULE_STEPS = {branch_on_strides: 2, python_state: 3}
