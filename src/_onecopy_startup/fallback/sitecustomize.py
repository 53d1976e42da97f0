"""Stands in for `onecopy.pth` where Python does not run that, and then gives way to the user's own module.

Any Python of the job may import it, so it keeps to syntax that they all have.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _here]

if "ONECOPY_RUN" in os.environ and sys.version_info >= (3, 10):
    from importlib.util import find_spec

    if find_spec("_onecopy_startup") is not None:
        __import__("_onecopy_startup").install()

_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")  # if there is none, `site` takes the error as it would have
