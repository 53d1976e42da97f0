"""Jobs under the launchers that pip installs. Slower ones are in test_cluster_launchers.py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.launched_jobs import (
    CORES,
    LIGHTNING_COMMAND,
    PYTHON,
    TORCHRUN,
    assert_one_job,
    keys,
    launch,
    needs_modules,
    on_two_nodes,
    plain_script,
)
from helpers.processes import run_python
from onecopy import once
from onecopy._launch.ranks import place_in

SCRIPTS = Path(__file__).with_name("scripts")


def test_a_plain_process_is_no_rank_although_it_forks(tmp_path):
    reports = launch(tmp_path, SCRIPTS / "forks_once.py", f"{PYTHON} train.py")
    assert [(found["warnings"], found["key"], found["cores"]) for found in reports] == [
        ([], [0, 0], CORES)
    ] * 2


def test_asking_imports_no_framework():
    assert run_python(SCRIPTS / "modules_after_asking.py").split() == []


def test_torchrun_with_a_hydra_run_directory_for_each_rank(tmp_path):
    needs_modules("torch", "hydra")
    (tmp_path / "config.yaml").write_text(
        "size: 5\ndata: {count: '${size}', later: '???'}\nlog: ${hydra:runtime.output_dir}/log\n"
        "hydra: {job: {chdir: true}, run: {dir: 'outputs/${now:%H-%M-%S-%f}'}}"
    )
    reports = launch(tmp_path, SCRIPTS / "hydra_rank.py", f"{TORCHRUN} --nproc-per-node=3 train.py size=6")
    assert_one_job(reports, 3)
    assert len({found["directory"] for found in reports}) == 3
    assert {found["cores"] for found in reports} == {max(CORES // 3, 1)}
    # A seed gives the records that it gave in the first release.
    assert sorted(found["draw"] for found in reports) == [
        0.10435895092206726,
        0.7463653117187351,
        0.763808402744499,
    ]


@pytest.mark.parametrize(
    "variables", [{}, {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}], ids=["plain", "rank"]
)
def test_the_runs_of_a_hydra_sweep_do_not_meet(tmp_path, monkeypatch, variables):
    needs_modules("hydra")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "config.yaml").write_text("lr: 0\nhydra: {job: {chdir: true}}")
    run_python(shutil.copy(SCRIPTS / "hydra_sweep.py", tmp_path), "--multirun", "lr=1,1", cwd=tmp_path)


def test_a_config_counts_by_what_its_interpolations_give(monkeypatch):
    create = pytest.importorskip("omegaconf").OmegaConf.create

    def results():
        cfg = create({"split": "${oc.env:SPLIT}", "keys": 0, "broken": "${nowhere}"})
        return [
            once(lambda: [cfg.split] * 100),
            once(lambda given: [given["split"]] * 100, cfg),
            once(lambda: [cfg[next(iter(cfg.keys()))]] * 100),
        ]

    kept = []
    for split in "train", "val":
        monkeypatch.setenv("SPLIT", split)
        kept.append(results())
        assert [rows[0] for rows in kept[-1]] == [split] * 3


def test_the_script_counts_after_a_change_of_directory(tmp_path):
    shutil.copy(SCRIPTS / "command_line.py", tmp_path / "train.py")
    assert run_python("train.py", "--lr=1", cwd=tmp_path).split() == [str(tmp_path / "train.py"), "--lr=1"]


@pytest.mark.guards("Probe.SPAWN_RANK")
def test_mp_spawn_asked_from_another_thread(tmp_path):
    needs_modules("torch")
    assert_one_job(launch(tmp_path, SCRIPTS / "ranks_with_threads.py", f"{PYTHON} train.py"), 2)


def test_lightning_before_fit_under_hydra(tmp_path):
    needs_modules("lightning", "hydra")
    reports = launch(tmp_path, SCRIPTS / "lightning_hydra.py", f"{LIGHTNING_COMMAND} +nodes=1")
    assert_one_job(reports, 2)
    assert all("outputs" in found["directory"] for found in reports)


def test_the_first_rank_of_each_node_before_lightning_has_set_a_variable(tmp_path):
    assert_one_job(
        launch(tmp_path, plain_script(2), on_two_nodes(f"NODE_RANK=$NODE {PYTHON} train.py")), 1, 1
    )


def test_the_workers_of_a_ray_job_meet_and_those_of_two_jobs_do_not(tmp_path):
    needs_modules("ray")
    reports = launch(tmp_path, SCRIPTS / "two_ray_jobs.py", f"HOME=$PWD {PYTHON} train.py")
    builds = [found["build"] for found in reports]
    assert sorted(map(builds.count, set(builds))) == [1, 2]
    assert not any(found["warnings"] for found in reports)  # tasks with other arguments are no mistake


def test_ranks_that_a_shell_starts_through_a_script_each(tmp_path):
    rank = f"sh -c '{PYTHON} train.py; exit $?'"
    command = f"LOCAL_RANK=0 {rank} & LOCAL_RANK=1 {rank} && wait $!"
    assert_one_job(launch(tmp_path, plain_script(2), command), 2)


def test_two_jobs_do_not_warn_of_each_other(tmp_path):
    command = f"RANK=0 MASTER_PORT=1 {PYTHON} train.py & RANK=1 MASTER_PORT=2 {PYTHON} train.py && wait $!"
    reports = launch(tmp_path, plain_script(2), command)
    assert keys(reports) == [(0, 0), (1, 0)]
    assert not any(found["warnings"] for found in reports)


@pytest.mark.skipif(CORES < 2, reason="needs two cores")
def test_cores_are_divided_unless_the_ranks_are_bound():
    def cores(*binding, **variables):
        command = [*binding, sys.executable, SCRIPTS / "cores_per_rank.py"]
        return int(subprocess.check_output(command, env=os.environ | {"LOCAL_RANK": "0"} | variables))

    half = ",".join(map(str, sorted(os.sched_getaffinity(0))[: CORES // 2]))
    assert cores(LOCAL_WORLD_SIZE="2") == cores("taskset", "-c", half, LOCAL_WORLD_SIZE="2") == CORES // 2
    assert cores(WORLD_SIZE="2", MASTER_ADDR="127.0.0.1") == CORES // 2  # as Lightning sets them
    assert cores(WORLD_SIZE="2", MASTER_ADDR="node0") == CORES


STEP = "SLURM_STEP_NUM_TASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),2,1"
TASK = f"{STEP} SLURM_PROCID=9 SLURM_NODEID=2 SLURM_LOCALID=1"
LONE_TASK = f"{STEP} SLURM_PROCID=10 SLURM_NODEID=3 SLURM_LOCALID=0"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_TASKS_PER_NODE=4", (None, None, 0, 0, None)),
        (TASK, ("slurm", 9, 2, 1, 2)),
        (f"{TASK} PMI_RANK=9 PMI_SIZE=11", ("slurm", 9, 2, 1, 2)),
        (f"{TASK} RANK=9 LOCAL_RANK=0", ("slurm", 9, 2, 1, 2)),
        (f"{TASK} RANK=0", ("slurm", 9, 2, 1, 2)),
        (f"{TASK} SLURM_PTY_PORT=1 RANK=3", ("torch", None, 9, 3, None)),
        (f"{TASK} SLURM_PTY_PORT=1", ("slurm", 9, 2, 1, None)),
        (LONE_TASK, ("slurm", None, 10, 0, 1)),
        (f"{LONE_TASK} RANK=10 LOCAL_RANK=1 NODE_RANK=0", ("torch", None, 10, 1, None)),
        ("RANK=3 NODE_RANK=3 LOCAL_RANK=1", ("torch", None, 3, 1, None)),
        ("RANK=3 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 WORLD_SIZE=4 GROUP_WORLD_SIZE=2", ("torch", 3, 0, 1, 2)),
        ("LOCAL_RANK=-1 RANK= LOCAL_WORLD_SIZE=x SLURM_PROCID=?", (None, None, 0, 0, None)),
    ],
)
def test_variables_that_schedulers_and_scripts_leave(variables, expected):
    assert place_in(dict(each.split("=") for each in variables.split())) == expected
