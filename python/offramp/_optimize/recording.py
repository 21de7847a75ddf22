"""transformers records hidden states and attentions with hooks, which it installs at the first
call that asks for any. Dynamo cannot trace that, so it is done just before."""

import sys
from collections.abc import Mapping
from typing import Any

_MODULE = "transformers.utils.output_capturing"


def asks_for_records(arguments: Mapping[str, Any]) -> bool:
    return any(bool(x) for name, x in arguments.items() if name.startswith("output_"))


def can_record(module: Any) -> bool:
    function = type(module).forward
    while function is not None:
        if getattr(function, "__globals__", {}).get("__name__") == _MODULE:
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def install_recorders(model: Any, is_asked: bool) -> None:
    if is_asked or model.config.output_hidden_states or model.config.output_attentions:
        sys.modules[_MODULE].maybe_install_capturing_hooks(model)
