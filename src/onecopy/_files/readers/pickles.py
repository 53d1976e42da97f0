"""Pickles. They are read whole, and then written to the store."""

import pickle
from typing import Any

from onecopy._files.input_file import COPY_AGAIN, InputFile
from onecopy.errors import OneCopyError, UntrustedError


def read(file: InputFile) -> Any:
    if not file.options.trust:
        raise UntrustedError(
            f"{file.name} is a pickle, so loading it could run any code. "
            "If you trust where it came from, pass trust=True."
        )
    with file.open() as stream:
        try:
            value = pickle.load(stream, encoding=file.options.encoding or "ASCII")
        except (OneCopyError, MemoryError, ImportError):
            raise
        except UnicodeDecodeError as error:
            raise file.error(f'it has strings of Python 2 ({error}). Pass encoding="latin1".') from None
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            raise file.error(f"pickle cannot read it ({cause}). {COPY_AGAIN}") from error
        if stream.read(1):
            raise file.error(
                "more follows its first pickle, as when several were dumped to one file, or joblib wrote it. "
                "Read it yourself inside onecopy.once()."
            )
    return value
