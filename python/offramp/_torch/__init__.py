"""The PyTorch front end. This file alone can be imported without torch."""

import os
import sys
import zipfile


def is_model(model: object) -> bool:
    """Whether it takes PyTorch to read `model`. A `.pt2` file does not."""
    if isinstance(model, str | os.PathLike):
        return _is_torchscript_file(model)
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(
        model, torch.nn.Module | torch.export.ExportedProgram | torch.jit.ScriptFunction
    )


def _is_torchscript_file(path: str | os.PathLike[str]) -> bool:
    try:
        # Opening a pipe would consume it.
        if not os.path.isfile(path):
            return False
        with zipfile.ZipFile(path) as archive:
            return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())
    except (NotImplementedError, OSError, ValueError, zipfile.BadZipFile):
        return False
