"""Imports the library that a format needs."""

from importlib import import_module
from typing import Any

from onecopy._errors import MissingLibraryError
from onecopy._sources.files import InputFile


def require(module: str, file: InputFile) -> Any:
    library = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in (library, module):
            raise
        raise MissingLibraryError(f"Reading {file.name} needs {library}: pip install {library}") from None
