"""torch.save's files, and safetensors. Their own libraries map them, and load() copies them in chunks."""

import pickle
import zipfile
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any

from onecopy._files.input_file import COPY_AGAIN, InputFile
from onecopy._util.optional import require
from onecopy.errors import UntrustedError

_SAFE_TORCH = "2.6"


def read(file: InputFile) -> Any:
    return _torch_file(file) if file.format == "pt" else _safetensors_file(file)


def _torch_file(file: InputFile) -> Any:
    torch = require("torch", file.name)
    if not file.options.trust and torch.__version__ < _SAFE_TORCH:
        raise UntrustedError(
            f"Loading {file.name} could run any code, because weights_only is not safe in torch "
            f"{torch.__version__} (CVE-2025-32434). Upgrade torch to {_SAFE_TORCH} or later. Or, if you "
            "trust where the file came from, pass trust=True."
        )
    try:
        can_map = zipfile.is_zipfile(file.path)  # torch's older format is read whole
        with torch.device("cpu"):  # whatever the program's default device is
            return torch.load(file.path, "cpu", weights_only=not file.options.trust, mmap=can_map)
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        _, names_a_class, named = str(error).partition("GLOBAL ")
        if isinstance(error, pickle.UnpicklingError) and names_a_class:
            raise UntrustedError(
                f"{file.name} holds more than weights ({named.split()[0]!r}), so loading it could run any "
                "code. If you trust where it came from, pass trust=True."
            ) from None
        cause = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
        raise file.error(
            f"torch.load cannot read it ({type(error).__name__}: {cause[:200]}). {COPY_AGAIN}"
        ) from error


def _safetensors_file(file: InputFile) -> dict[str, Any]:
    safetensors = require("safetensors", file.name)
    torch = require("torch", file.name) if find_spec("torch") else None
    on_cpu = torch.device("cpu") if torch else nullcontext()
    try:
        with on_cpu, safetensors.safe_open(file.path, "pt" if torch else "np") as opened:
            return {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, RuntimeError) as error:
        raise file.error(f"safetensors cannot read it ({str(error)[:200]}). {COPY_AGAIN}") from None
