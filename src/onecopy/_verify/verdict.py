"""Decides whether sharing changes a dataset, or the dataset changes by itself.

One trial of plain against shared settles agreement. If they differ, a trial of plain against plain finds the
fields that are random anyway. A difference in any other field counts once a third trial has repeated it.
"""

from onecopy._verify.child import ChildError
from onecopy._verify.compare import Difference
from onecopy._verify.result import Verdict, Verification
from onecopy._verify.trial import Trial

_MOST_NAMED = 5  # random fields in a report


def check(first: Trial) -> Verification:
    """Run a trial, and those that its differences call for. Every wait for a child is `Child.receive`."""
    try:
        first.run()
        if not first.differences:
            return _judge_agreement(first)
        control = first.again(with_sharing=False)
        control.run()
        random = list(control.differences.values())
        suspects = [each for each in first.differences.values() if not any(map(each.lies_in, random))]
        if suspects and (confirmed := _repeated(suspects, first.again(with_sharing=True))) is not None:
            return _different(first, confirmed, random)
        return _too_random(first, random or suspects)
    except ChildError as error:
        return _result(first, "failed", str(error))


def _repeated(suspects: list[Difference], trial: Trial) -> Difference | None:
    """The first of these differences that another trial finds at the same place, in the same read."""
    trial.run(until=suspects[0])
    found = {(each.read, each.path) for each in trial.differences.values()}
    return next((each for each in suspects if (each.read, each.path) in found), None)


def _judge_agreement(trial: Trial) -> Verification:
    if not trial.compared:
        cause = trial.first_error or trial.first_opaque or "it is empty"
        return _result(trial, "failed", f"No sample of the dataset could be compared: {cause}.")
    reads = f"{trial.compared:,} read{'s' * (trial.compared > 1)}"
    return _result(trial, "same", f"The plain and the shared dataset agree in {reads}.", _gaps(trial))


def _different(trial: Trial, difference: Difference, random: list[Difference]) -> Verification:
    summary = (
        f"The shared dataset differs at {difference.path}{difference.read.occasion}:\n"
        f"  plain:  {difference.left}\n"
        f"  shared: {difference.right}"
    )
    notes = [f"Too random to judge: {_paths(random)}."] if random else []
    result = _result(trial, "different", summary, notes)
    result.path, result.plain, result.shared = difference.path, difference.left, difference.right
    return result


def _too_random(trial: Trial, random: list[Difference]) -> Verification:
    summary = (
        f"The dataset is too random to judge: under equal seeds, two runs differ at {_paths(random)}. "
        "Nothing else differs once it is shared.\n"
        "verify() seeds random, numpy.random and torch. Look for a clock, os.urandom, or a generator that is "
        "made without a seed."
    )
    result = _result(trial, "too_random", summary, _gaps(trial))
    result.path = random[0].path
    return result


def _paths(differences: list[Difference]) -> str:
    paths = list(dict.fromkeys(each.path for each in differences))
    return ", ".join(paths[:_MOST_NAMED]) + (" and elsewhere" if len(paths) > _MOST_NAMED else "")


def _gaps(trial: Trial) -> list[str]:
    """The reasons for which agreement says less than it seems to."""
    notes = []
    if not trial.segments:
        notes.append("share() moved nothing: the data is small, cannot move, or is shared already.")
    if trial.errors:
        notes.append(f"Both raised the same error in {trial.errors:,} of the reads: {trial.first_error}.")
    if trial.first_opaque:
        notes.append(f"Some values were not compared in full: {trial.first_opaque}.")
    return notes


def _result(trial: Trial, verdict: Verdict, summary: str, notes: list[str] | None = None) -> Verification:
    return Verification(verdict, summary, warnings=tuple(trial.warnings), notes=tuple(notes or ()))
