"""Says at which line of a model an export failed, and what to change there."""

import contextlib
import traceback
from collections.abc import Iterator

from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from offramp import _core
from offramp._torch import frames
from offramp._torch.guards import lines_of_guards

_IN_PARTS = 'torch.compile(model, backend="offramp") leaves such lines to Python'

# By words in PyTorch's message.
_HINTS = {
    "Constraints violated": (
        "compute with the size there, and do not branch on it or count up to it; "
        "or leave that axis fixed"
    ),
    "is not a known type": (
        "return only tensors, in tuples, lists and dicts; "
        "for a transformers model, pass use_cache=False among the example inputs"
    ),
    ".numpy()": f"compute with PyTorch's operators in place of NumPy's; {_IN_PARTS}",
    "data pointer": f"wrap that kernel in a torch.library.custom_op; {_IN_PARTS}",
}
_ON_DATA = (
    "choose with torch.where or torch.cond, repeat with torch.while_loop, or state what always "
    f"holds with torch._check; {_IN_PARTS}"
)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except _core.Error:
        raise
    except Exception as error:
        problem = str(error).strip()
        hint = next((hint for words, hint in _HINTS.items() if words in problem), None)
        if isinstance(error, GuardOnDataDependentSymNode):
            problem, hint = "its Python needs a value that depends on the data", _ON_DATA
        lines = [line] if (line := frames.failing_line(error)) else _lines_that_fix_sizes(error)
        parts = [problem, *(f"at {line}" for line in lines), *([f"hint: {hint}"] if hint else [])]
        raise _core.Error("PyTorch cannot export the model: " + "\n  ".join(parts)) from error


def _lines_that_fix_sizes(error: Exception) -> list[frames.Line]:
    """PyTorch compares its guards with `dynamic_shapes` only once the model has returned."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if environment := getattr(frame.f_locals.get("fake_mode"), "shape_env", None):
            lines = lines_of_guards(environment)
            fixing = [line for x, line in lines.items() if x.is_Equality and x.rhs.is_number]
            return list(dict.fromkeys(fixing or lines.values()))[:3]
    return []
