"""Runs a model on a Ray cluster: over a dataset, or behind the Open Inference Protocol."""

try:
    from offramp.ray._api import deployment, infer
except ModuleNotFoundError as error:
    if error.name != "ray":
        raise
    raise ModuleNotFoundError(
        "offramp.ray needs Ray\n  hint: pip install 'offramp[ray]'", name="ray"
    ) from None

__all__ = ["deployment", "infer"]
