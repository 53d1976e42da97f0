"""Jobs under Slurm, MPI, DeepSpeed, Accelerate and Ray Train. `make test-launchers` runs them."""

import os
import shutil
from pathlib import Path

import pytest

from helpers.launched_jobs import (
    CORES,
    LIGHTNING_COMMAND,
    OWN_PROCESSES,
    PYTHON,
    TORCHRUN,
    assert_one_job,
    keys,
    launch,
    needs_modules,
    on_two_nodes,
    plain_script,
)

SCRIPTS = Path(__file__).with_name("scripts")

pytestmark = pytest.mark.long

OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo"
MPICH = "mpirun.mpich"
RUN = f"{PYTHON} -m onecopy run"

SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={0}/munge
StateSaveLocation={0}
SlurmdSpoolDir={0}/%n
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/%n.pid
SlurmctldLogFile={0}/controller.log
SlurmdLogFile={0}/%n.log
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SelectType=select/cons_tres
MailProg=/bin/true
NodeName=a NodeHostname=localhost NodeAddr=127.0.0.1 Port=7001 CPUs=4
NodeName=b NodeHostname=localhost NodeAddr=127.0.0.1 Port=7002 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""
START_SLURM = f"""
export SLURM_CONF=$PWD/slurm.conf
munged --force --key-file=$PWD/key --socket=$PWD/munge --pid-file=$PWD/munge.pid \
    --log-file=$PWD/munge.log --seed-file=$PWD/seed && slurmctld || exit
for node in a b; do mkdir $node; {OWN_PROCESSES} slurmd -D -N $node & done
until [ "$(sinfo --noheader --states=idle --format=%D)" = 2 ]; do sleep 0.2; done
"""


def needs(*programs):
    for program in programs:
        if shutil.which(program.split()[0]) is None:
            pytest.skip(f"needs {program.split()[0]}")


@pytest.fixture
def slurm(tmp_path_factory):
    """Gives `launch` on a cluster of two nodes, which ends with the command."""
    needs("munged", "slurmctld", "slurmd", "srun")
    if os.geteuid() != 0:
        pytest.skip("slurmd needs root")
    folder = tmp_path_factory.mktemp("slurm")  # a short path, for the sockets
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder))
    (folder / "key").touch(0o600)
    (folder / "key").write_bytes(os.urandom(128))
    return lambda script, command: launch(folder, script, START_SLURM + command)


def batch(options, command):
    return f"sbatch --wait {options} --output=log --wrap '{command}' || {{ cat log; exit 1; }}"


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_srun(slurm, mpi):
    reports = slurm(plain_script(5), f"srun -N2 -n5 --distribution=block --mpi={mpi} {PYTHON} train.py")
    assert_one_job(reports, 4, 1)
    assert keys(reports) == [(rank, 0) for rank in range(5)]
    assert {found["cores"] for found in reports} == {max(CORES // 4, 1), CORES}


def test_a_batch_script_without_srun_is_one_process(slurm):
    reports = slurm(plain_script(1), batch("-n4", f"{PYTHON} train.py"))
    assert_one_job(reports, 1)
    assert reports[0]["cores"] == CORES


def test_srun_with_a_terminal_is_one_process(slurm):
    needs("script")
    shell = f"[ $SLURM_PROCID != 0 ] || {PYTHON} train.py"
    reports = slurm(
        plain_script(1), f"echo '{shell}' > shell; script -qec 'srun -N1 -n3 --pty sh shell' typed"
    )
    assert_one_job(reports, 1)


def test_torchrun_inside_srun(slurm):
    node = f"{TORCHRUN} --nnodes=2 --nproc-per-node=2 --node-rank=$SLURM_NODEID train.py"
    reports = slurm(plain_script(4), f"srun -N2 -n2 sh -c '{node}'")
    assert_one_job(reports, 2, 2)
    assert keys(reports) == [(rank, 0) for rank in range(4)]


def test_mp_spawn_inside_srun(slurm):
    assert_one_job(slurm(SCRIPTS / "spawned_ranks.py", f"srun -N2 -n2 {PYTHON} train.py"), 2, 2)


def test_mp_spawn_inside_torchrun(tmp_path):
    command = on_two_nodes(f"{TORCHRUN} --nnodes=2 --node-rank=$NODE train.py")
    assert_one_job(launch(tmp_path, SCRIPTS / "spawned_ranks.py", command), 2, 2)


def test_lightning_on_two_nodes(tmp_path):
    command = on_two_nodes(f"NODE_RANK=$NODE {LIGHTNING_COMMAND} +nodes=2")
    assert_one_job(launch(tmp_path, SCRIPTS / "lightning_hydra.py", command), 2, 2)


def test_lightnings_own_ranks_inside_srun(slurm):
    assert_one_job(
        slurm(
            SCRIPTS / "lightning_hydra.py",
            f"srun -N2 -n2 sh -c 'NODE_RANK=$SLURM_NODEID {LIGHTNING_COMMAND} +nodes=2'",
        ),
        2,
        2,
    )


def test_lightnings_spawned_ranks(tmp_path):
    reports = launch(tmp_path, SCRIPTS / "fabric_ranks.py", f"{PYTHON} train.py")
    assert_one_job(reports, 2)
    assert {found["cores"] for found in reports} == {max(CORES // 2, 1)}


def test_lightning_with_a_task_for_each_rank(slurm):
    script = SCRIPTS / "lightning_hydra.py"
    command = f"MASTER_ADDR=127.0.0.1 srun -N2 --ntasks-per-node=2 env {LIGHTNING_COMMAND} +nodes=2"
    assert_one_job(slurm(script, f"{command} +plugins=false"), 2, 2)


@pytest.mark.parametrize("mpirun", [OPEN_MPI, MPICH], ids=["openmpi", "mpich"])
def test_mpirun_inside_slurm(slurm, mpirun):
    needs(mpirun)
    reports = slurm(plain_script(4), batch("-N2 --ntasks-per-node=2", f"{mpirun} -n 4 {PYTHON} train.py"))
    assert_one_job(reports, 2, 2)
    assert keys(reports) == [(rank, 0) for rank in range(4)]


@pytest.mark.parametrize("mpirun", [OPEN_MPI, MPICH], ids=["openmpi", "mpich"])
def test_mpirun_through_a_shell_script(tmp_path, mpirun):
    needs(mpirun)
    reports = launch(tmp_path, plain_script(3), f"{mpirun} -n 3 sh -c '{PYTHON} train.py; exit $?'")
    assert_one_job(reports, 3)
    assert {found["cores"] for found in reports} == {max(CORES // 3, 1)}


@pytest.mark.parametrize("mpirun", [OPEN_MPI, MPICH], ids=["openmpi", "mpich"])
def test_usage_sees_the_other_ranks_of_mpirun(tmp_path, mpirun):
    needs(mpirun)
    launch(tmp_path, SCRIPTS / "sees_other_rank.py", f"{mpirun} -n 2 {PYTHON} train.py")


def test_usage_sees_the_other_tasks_of_srun(slurm):
    slurm(SCRIPTS / "sees_other_rank.py", f"srun -N1 -n2 {PYTHON} train.py")


def test_watch_sees_the_ranks_of_mpirun(tmp_path):
    needs(MPICH)
    script = f"{plain_script(2)}; import time; time.sleep(3)"
    launch(
        tmp_path, script, f"{PYTHON} -m onecopy watch --json watched.jsonl -- {MPICH} -n 2 {PYTHON} train.py"
    )
    assert '"role": "rank"' in (tmp_path / "watched.jsonl").read_text()


def assert_one_copy_on_each(reports, nodes, errors):
    assert {found["total"] for found in reports} == {sum(range(20_000))}
    assert len({found["node"] for found in reports}) == nodes
    assert len({(found["node"], str(found["files"])) for found in reports}) == nodes, reports
    assert {len(found["files"]) for found in reports} == {1}
    assert errors.read_text().count("onecopy: ") == 1


@pytest.mark.parametrize(
    "command",
    [
        f"{RUN} -- srun -N2 --ntasks-per-node=2 {PYTHON} train.py",
        f"srun -N2 --ntasks-per-node=2 {RUN} train.py",
        f"{RUN} -- sbatch --wait -N2 --ntasks-per-node=2 -o $ERRORS --wrap 'srun {PYTHON} train.py'",
    ],
    ids=["around srun", "inside srun", "around sbatch"],
)
def test_run_under_slurm(slurm, tmp_path, command):
    errors = tmp_path / "errors"
    reports = slurm(SCRIPTS / "unchanged_rank.py", f"ERRORS={errors}; {command} 2>>$ERRORS")
    assert_one_copy_on_each(reports, 2, errors)


@pytest.mark.parametrize("mpirun", [OPEN_MPI, MPICH], ids=["openmpi", "mpich"])
def test_run_around_mpirun(tmp_path, mpirun):
    needs(mpirun)
    command = f"{RUN} -- {mpirun} -n 4 {PYTHON} train.py 2>errors"
    assert_one_copy_on_each(launch(tmp_path, SCRIPTS / "unchanged_rank.py", command), 1, tmp_path / "errors")


def test_deepspeed_on_two_nodes(tmp_path):
    needs_modules("deepspeed")
    (tmp_path / "hosts").write_text("a slots=2\nb slots=2\n")
    options = "--hostfile=hosts --no_ssh --node_rank=$NODE --master_addr=127.0.0.1"
    command = f"DS_ACCELERATOR=cpu HOME=$PWD {PYTHON} -m deepspeed.launcher.runner {options} train.py"
    reports = launch(tmp_path, plain_script(4), on_two_nodes(command))
    assert_one_job(reports, 2, 2)
    assert {found["cores"] for found in reports} == {max(CORES // 2, 1)}


def test_accelerate_launch(tmp_path):
    options = "--multi_gpu --num_processes=2 --main_process_ip=127.0.0.1"
    command = f"{PYTHON} -m accelerate.commands.launch {options} train.py"
    assert_one_job(launch(tmp_path, plain_script(2), command), 2)


def test_accelerate_under_mpirun(tmp_path):
    needs(MPICH)
    assert_one_job(
        launch(
            tmp_path, SCRIPTS / "accelerate_rank.py", f"MASTER_ADDR=127.0.0.1 {MPICH} -n 2 {PYTHON} train.py"
        ),
        2,
    )


def test_accelerates_notebook_launcher(tmp_path):
    reports = launch(tmp_path, SCRIPTS / "notebook_ranks.py", f"{PYTHON} train.py")
    assert_one_job(reports, 2)
    assert keys(reports) == [(0, 0), (1, 0)]


def test_torchrun_with_virtual_local_ranks(tmp_path):
    command = f"{TORCHRUN} --nproc-per-node=2 --virtual-local-rank train.py"
    assert_one_job(launch(tmp_path, plain_script(2), command), 2)


def test_ray_train(tmp_path):
    needs_modules("ray", "tensorboardX")
    assert_one_job(launch(tmp_path, SCRIPTS / "ray_train_ranks.py", f"HOME=$PWD {PYTHON} train.py"), 2)
