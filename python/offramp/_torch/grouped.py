"""PyTorch runs `_grouped_mm` in any type of float, but would trace it only in bfloat16."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import _meta_registrations as meta

from offramp._torch.stand_ins import replaced


@contextlib.contextmanager
def traced_in_any_float() -> Iterator[None]:
    checked = getattr(meta, "_meta_grouped_mm_common", None)

    def result_of(left: Any, right: Any, *args: Any, **kwargs: Any) -> Any:
        if checked and left.dtype not in (torch.float16, torch.float32):
            return checked(left, right, *args, **kwargs)
        return meta._create_grouped_mm_output_tensor(left, right, kwargs["offs"], left.dtype)

    with replaced(meta, "_meta_grouped_mm_common", result_of):
        yield
