"""The options of `onecopy run`, which reach each process of a job in one environment variable."""

import os

VARIABLE = "ONECOPY_RUN"


class Options:
    """Its text is a list of words with commas between them, such as `on,quiet,keep=cache`."""

    def __init__(self, once: list[str], keep: list[str], verify: bool, quiet: bool) -> None:
        self.once, self.keep, self.verify, self.quiet = once, keep, verify, quiet

    def problem(self) -> str | None:
        """What is wrong with the names, as a clause for a message."""
        for name in self.once:
            if "." not in name or not all(map(str.isidentifier, name.split("."))):
                return f"once needs a module and a name, as in train.MyDataset, and got {name!a}"
        for name in self.keep:
            if not name or "," in name or not name.isprintable():
                return f"keep needs one attribute's name each time, as in dataset.cache, and got {name!a}"
        return None

    def __str__(self) -> str:
        names = [*(f"once={name}" for name in self.once), *(f"keep={name}" for name in self.keep)]
        return ",".join(["on", *names, *["no-verify"] * (not self.verify), *["quiet"] * self.quiet])


# As they were at the start, since a program may clear its environment.
_latest = os.environ.get(VARIABLE, "")


def current() -> Options:
    words = _latest.split(",")
    once, keep = ([word[5:] for word in words if word.startswith(start)] for start in ("once=", "keep="))
    return Options(once, keep, "no-verify" not in words, "quiet" in words)


def export(chosen: Options) -> None:
    """Make them the options of this process, and of those that it starts."""
    global _latest
    os.environ[VARIABLE] = _latest = str(chosen)
    if not _has_path_file():
        paths = [path for path in [os.environ.get("PYTHONPATH")] if path]
        fallback = os.path.join(os.path.dirname(__file__), "fallback")
        if not any(fallback in path.split(os.pathsep) for path in paths):
            os.environ["PYTHONPATH"] = os.pathsep.join([fallback, *paths])


def _has_path_file() -> bool:
    """Whether Python runs `onecopy.pth`. It does not in a folder that is only on PYTHONPATH."""
    import site

    folders = [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]
    return any(os.path.exists(os.path.join(folder, "onecopy.pth")) for folder in folders)
