"""One copy of a dataset per machine, however many processes read it."""

from onecopy._codec.shared_dict import SharedDict
from onecopy._codec.shared_list import SharedList
from onecopy._errors import OneCopyError
from onecopy._sharing import transport as _transport
from onecopy._sharing.adapters import register
from onecopy._sharing.api import share, unshare
from onecopy._sources import engines as _engines
from onecopy._sources.api import load, once, save

__all__ = ["OneCopyError", "SharedDict", "SharedList", "load", "once", "register", "save", "share", "unshare"]
__version__ = "0.1.0"

_transport.install()
_engines.install()
