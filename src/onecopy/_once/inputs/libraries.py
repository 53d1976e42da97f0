"""The packages whose code and private state once() does not compare. They go by name, not by folder."""

import os
import sys

# Their private globals are caches, which differ between a process that has built and one that has attached.
_LIBRARIES = frozenset(
    {"onecopy", "numpy", "torch", "pandas", "scipy", "pyarrow", "polars", "h5py", "PIL", "networkx"}
    | {"omegaconf", "tqdm", "filelock", "fsspec", "dill", "huggingface_hub"}
)
# Their compiled code reads only the files that Python opens for it.
_OPEN_THROUGH_PYTHON = frozenset({"onecopy", "numpy", "torch", "pandas", "PIL", "pycocotools", "yaml"})
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


def package_of(module: object) -> str:
    package = str(module).partition(".")[0]
    return "onecopy" if package == "_onecopy_startup" else package


def _file_of(module: object) -> str:
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


def is_standard(module: object) -> bool:
    """Whether the module of this name is Python's own, and not a file of the user's that has its name."""
    package = package_of(module)
    if package not in sys.stdlib_module_names:
        return False
    path = _file_of(sys.modules.get(package))
    return not path or path.startswith(_STANDARD_FOLDER) or "lib-dynload" in path


def is_library(module: object) -> bool:
    package = package_of(module)
    if package == "datasets":  # Hugging Face's, and not one of the many projects' own packages of that name
        return "datasets.arrow_dataset" in sys.modules
    return package in _LIBRARIES or is_standard(module)


def may_open_files_unseen(packages: set[str]) -> list[str]:
    """Those of these packages that have compiled code, which raises no audit event when it opens a file."""
    unknown = {package for package in packages - _OPEN_THROUGH_PYTHON if not is_standard(package)}
    modules = sys.modules.copy().items() if unknown else ()
    return sorted(
        unknown & {package_of(name) for name, module in modules if _file_of(module).endswith(".so")}
    )
