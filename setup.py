"""Builds one extension per .pyx file, and installs `onecopy.pth`. All else is in pyproject.toml."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py


class BuildWithPathFile(build_py):
    """Puts `onecopy.pth` at the top of the wheel, and so into site-packages."""

    def run(self) -> None:
        super().run()
        # An editable wheel takes nothing from the build folder.
        top = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.copy_file("src/onecopy.pth", top)


is_sanitized = "-fsanitize" in os.environ.get("CFLAGS", "")
extensions = [
    Extension(
        ".".join(source.relative_to("src").with_suffix("").parts),
        [str(source)],
        include_dirs=[numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_23_API_VERSION")],
        extra_compile_args=["-O1", "-g1"] if is_sanitized else ["-O2", "-g0", "-fno-plt"],
    )
    for source in sorted(Path("src").rglob("*.pyx"))
]

if __name__ == "__main__":  # Cython's workers may import this file
    setup(
        ext_modules=cythonize(
            extensions,
            build_dir="build",
            nthreads=os.cpu_count(),
            include_path=["src"],
            # `binding` gives a module a function type of its own, which each process maps. Only the modules
            # with public methods ask for it, because those need signatures and public names.
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "cdivision": True,
                "binding": False,
            },
        ),
        cmdclass={"build_py": BuildWithPathFile},
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
