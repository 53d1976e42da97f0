#!/usr/bin/env bash
# arm64.sh [PYTEST ARGUMENT...]: cross-compiles the checkout for aarch64, and runs tests without torch under qemu-user.
# With no arguments, those of the compiled code: the format, its readers and writers, and what processes share.
# The kernel and the order of memory accesses are still the host's.
set -euo pipefail
. "$(dirname "$0")/debian.sh"
need gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user-static python3-venv
work=$build/arm64 root=$build/arm64/root env=$build/arm64/env
packages=$env/lib/python3.11/site-packages
unpack "$root" bookworm arm64 python3.11 libpython3.11-dev libstdc++6
cd "$work"

# requirements build|test: what pyproject.toml asks for, one a line.
requirements() {
    tools/bin/python - "$checkout/pyproject.toml" "$1" <<'END'
import sys, tomllib

def extra(name):
    for item in settings["project"]["optional-dependencies"][name]:
        if item.startswith("onecopy["):
            yield from (inner for other in item[8:-1].split(",") for inner in extra(other))
        else:
            yield item

settings = tomllib.load(open(sys.argv[1], "rb"))
build = settings["build-system"]["requires"]
print(*(build if sys.argv[2] == "build" else [*settings["project"]["dependencies"], *extra("test")]), sep="\n")
END
}

[[ -x tools/bin/pip ]] || /usr/bin/python3 -m venv tools
wanted=$(requirements build && requirements test)
if [[ $wanted != "$(cat installed 2>/dev/null)" ]]; then
    rm -rf "$env" build
    tools/bin/pip install --quiet -r <(requirements build)
    tools/bin/pip install --quiet -r <(requirements test) --target "$packages" --only-binary :all: \
        --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
    echo "$wanted" >installed
fi

# sys.executable is this script, so the tests can start more Pythons with no binfmt_misc rule.
mkdir -p "$env/bin"
echo "home = $root/usr/bin" >"$env/pyvenv.cfg"
cat >"$env/bin/python" <<END
#!/bin/bash
exec qemu-aarch64-static -cpu neoverse-n1 -L ${root@Q} -0 "\$0" ${root@Q}/usr/bin/python3.11 "\$@"
END
chmod +x "$env/bin/python"

# The host's Python runs Cython and the cross-compiler. aarch64's headers and libraries come before its own.
ln -sf "$checkout"/{src,setup.py} .
headers="-Iroot/usr/include/python3.11 -idirafter root/usr/include -I${packages#"$work"/}/numpy/_core/include"
CC=aarch64-linux-gnu-gcc CFLAGS="-DNDEBUG -fwrapv $headers" SETUPTOOLS_EXT_SUFFIX=.so \
    LDSHARED="aarch64-linux-gnu-gcc -shared -L/usr/aarch64-linux-gnu/lib" \
    tools/bin/python setup.py --quiet build_ext --build-lib build/lib

rm -rf "$packages/onecopy"
(cd src && find onecopy -name '*.py' -exec cp -p --parents -t "$packages" {} +)
(cd src && find onecopy -name '*.pyx') | while read -r source; do
    cp "build/lib/${source%.pyx}.so" "$packages/${source%.pyx}.so"
done
cp "$here/emulated.py" "$packages"
tools/bin/python -m compileall -q "$packages/onecopy" root/usr/lib/python3.11  # qemu would take seconds at each start

cd "$checkout"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
(($#)) || set -- -n 2 --maxschedchunk 1 \
    tests/files tests/cli/test_pack_and_info.py tests/once/test_once.py tests/shm/test_file_back_end.py \
    tests/format/test_{collections,crafted_files,nodes,strict_mode,values}.py \
    tests/share/test_{arrays,holders,left_private,memmaps,pandas_arrow_scipy,register}.py \
    tests/mutable/test_{cache,locks,ring,writable_arrays}.py tests/transport/test_multiprocessing.py \
    tests/system/test_{signals,threads_beside_fork,unprivileged}.py
exec "$env/bin/python" -m pytest -q --skip-missing -p emulated --timeout 600 \
    -m 'not large and not long and not alone' "$@"
