"""once() between processes that see each other and have mounts of their own, as under Apptainer."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.processes import run_python

SCRIPTS = Path(__file__).with_name("scripts")

# A new tmpfs as the root, with the host's top folders bound into it.
NEW_ROOT = (
    "mount -t tmpfs none root && for top in /*; do if [ -L $top ]; then cp -P $top root; "
    "elif [ -d $top ]; then mkdir root$top && mount --rbind $top root$top; fi; done && "
    'mkdir root/onecopy-data && enter="chroot root"'
)


@pytest.fixture
def containers(tmp_path, in_namespace):
    for name in "a/inner", "b/inner", "my data", "root":
        (tmp_path / name).mkdir(parents=True)

    def run(folder, *setups, launcher=None):
        output = run_python(
            SCRIPTS / "container_host.py",
            folder,
            *setups,
            launcher=launcher or in_namespace("true"),
            cwd=tmp_path,
        )
        return list(map(json.loads, output.splitlines()))

    return run


def builders(results):
    """For each container, the number of the one whose result it got."""
    builds = [result[0] for result in results]
    return list(map(builds.index, builds))


def as_ranks(*setups):
    return [f"export RANK={rank} MASTER_PORT={os.getpid()} && {setup}" for rank, setup in enumerate(setups)]


def bind(source):
    return f"mount --bind {source} 'my data'"


@pytest.mark.parametrize("folder", ["my data", "my data/inner"])
def test_an_argument_that_leads_to_other_host_folders(containers, folder):
    assert builders(containers(folder, bind("a"), bind("b"), bind("a"), bind("b"))) == [0, 1, 0, 1]


def test_working_directories_that_are_other_host_folders(containers):
    assert builders(containers("none", *(f"{bind(name)} && cd 'my data'" for name in "aba"))) == [0, 1, 0]


def test_a_folder_that_one_container_lacks(containers):
    assert builders(containers("my data/inner", "sleep 0.1", bind("a"), "true")) == [0, 1, 0]


def test_a_tmpfs_for_each_instance(containers):
    setup = "mount -t tmpfs none 'my data' && cd 'my data' && mkdir scratch"
    assert builders(containers("scratch", *as_ranks(setup, setup))) == [0, 0]


def test_separate_jobs_with_any_other_mount_do_not_meet(containers):
    own_tmpfs = "mount -t tmpfs none 'my data'"
    below = (f"mount --bind {name} a/inner" for name in ("b", "root", "b"))
    (first,), (second, warning, *_) = containers("my data", own_tmpfs, own_tmpfs)
    assert first != second
    assert "has other mounts" in warning
    assert builders(containers("a", *below)) == [0, 1, 0]


def test_folders_of_a_tmpfs_for_each_instance(containers):
    setups = (f"mount -t tmpfs none root && mkdir root/x root/y && {bind(f'root/{name}')}" for name in "xyx")
    assert builders(containers("my data", *as_ranks(*setups))) == [0, 1, 0]


def test_a_root_for_each_instance(containers):
    setups = (f"{NEW_ROOT} && mount --bind {name} root/onecopy-data" for name in "aba")
    assert builders(containers("/onecopy-data", *as_ranks(*setups))) == [0, 1, 0]


def test_images_that_each_instance_mounts_anew(containers, tmp_path):
    if os.geteuid() != 0 or shutil.which("mksquashfs") is None:
        pytest.skip("needs root and mksquashfs")
    for number, name in enumerate("ab"):
        os.utime(tmp_path / name, (number, number))
        subprocess.run(["mksquashfs", name, f"{name}.image"], cwd=tmp_path, check=True, capture_output=True)
    shutil.copy(tmp_path / "a.image", tmp_path / "c.image")  # so that it gets a loop device of its own
    setups = [f"mount -o loop,ro {name}.image 'my data'" for name in "abc"]
    if subprocess.run(["unshare", "--mount", "sh", "-c", setups[0]], cwd=tmp_path).returncode:
        pytest.skip("this system cannot mount an image")
    assert builders(containers("my data", *as_ranks(*setups), launcher=[sys.executable])) == [0, 1, 0]


def test_ranks_with_other_folders_are_told_which(containers):
    (_,), (_, warning) = containers("my data", *as_ranks(bind("a"), bind("b")))
    assert "differ in the folder that my data leads to" in warning


def test_the_key_is_the_same_in_each_user_namespace(in_namespace):
    in_namespace("true")
    first, second = (
        run_python(
            SCRIPTS / "user_and_key.py", launcher=["unshare", f"--map-user={user}", sys.executable]
        ).split()
        for user in (1000, 2000)
    )
    assert first[0] != second[0]
    assert first[1] == second[1]
