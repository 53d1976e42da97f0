"""Puts a job's history into words: what is wrong, how that shows, and what to change."""

from collections.abc import Iterator

from onecopy._doctor.measure import process_memory
from onecopy._doctor.watch import patterns, run_advice
from onecopy._doctor.watch.diagnosis import AUDIT_LINE, Diagnosis
from onecopy._doctor.watch.history import History, Sample
from onecopy._doctor.watch.script import calls_like, find_call
from onecopy._thresholds import SMALL_SHM
from onecopy._util.messages import size_text

_NEARLY = 0.85
_ENDED_ON_PURPOSE = None, 0, -2, -15, 128 + 2, 128 + 15  # by SIGINT or SIGTERM
_LOADER, _POOL = r"DataLoader\(", r"\b(Pool|Process|ProcessPoolExecutor)\("
_WORKERS = f"{_LOADER}|{_POOL}"
_SHARE, _ONCE = (rf"^(?:(?:onecopy|oc)\.)?{name}\(" for name in ("share", "once"))
_AUDIT = f"{AUDIT_LINE} names the attributes."


def _each_of(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"each of {number} {noun}s"


def _part_of_total(found: patterns.Duplication) -> str:
    together = size_text(found.total)
    return f"That is {together} of the job's {size_text(found.sample.usage.total)}."


def _limits(history: History) -> Iterator[Diagnosis]:
    has_failed = history.status not in (0, None) and not history.was_killed
    nearest, size = history.most_descriptors, history.shm_size
    lacks_descriptors = nearest.fraction >= (0.5 if has_failed else _NEARLY)
    if lacks_descriptors:
        yield Diagnosis(
            "descriptors",
            "File descriptors are running out.",
            f"Process {nearest.pid} was seen with {nearest.used:,} open, of a limit of {nearest.limit:,}.",
            "torch's loader takes one for each tensor that you keep, and this one takes none. "
            "Otherwise look for files that are never closed, in /proc/PID/fd, or raise `ulimit -n`.",
            "loader = onecopy.DataLoader(...)",
            find_call(history, _LOADER),
        )
    is_full = history.most_shm >= _NEARLY * size > 0
    is_suspect = has_failed and history.status == 1 and history.had_loader and size <= SMALL_SHM
    if is_full or (is_suspect and not lacks_descriptors and not history.is_under_run):
        evidence = f"It holds {size_text(size)}, of which {size_text(history.most_shm)} was seen in use."
        if not is_full:
            evidence += (
                ' The job failed with DataLoader workers: look above for "bus error" or "No space left".'
            )
        yield Diagnosis(
            "shm",
            "/dev/shm is running out." if is_full else "/dev/shm may have run out.",
            evidence,
            "torch's loader sends every batch through it, and this one does not. "
            "Or give Docker --shm-size=8g.",
            "loader = onecopy.DataLoader(...)",
            find_call(history, _LOADER),
        )
    mappings = max(
        (process.mappings for sample in history.samples for process in sample.usage.processes), default=0
    )
    if (most := process_memory.most_mappings()) and mappings >= _NEARLY * most:
        yield Diagnosis(
            "mappings",
            "Memory mappings are running out.",
            f"A process had {mappings:,}, and vm.max_map_count is {most:,}.",
            "torch's loader takes one for each tensor that you keep. Clone those, or change the loader.",
            "loader = onecopy.DataLoader(...)",
            find_call(history, _LOADER),
        )


def _spike(history: History, spike: patterns.Spike) -> Diagnosis:
    advice, line = "Share the data first, and it travels as a handle.", "data = onecopy.share(data)"
    cause = "Their arguments are pickled for each of them, which also expands every view of an array."
    if spike.workers[0]._start == "fork":
        line = "ring = onecopy.Ring(capacity); ring.refill(generate, calls)"
        cause, advice = "That is what they allocate and return.", "Use fewer workers, or smaller tasks."
        if spike.is_copying:
            cause = (
                "Forked workers copy the parent's objects as they run, and their results are pickled back."
            )
            advice = "Share what the workers read, with data = onecopy.share(data)."
        advice += " If they make samples, let them write straight to a ring."
    workers = "1 new worker" if len(spike.workers) == 1 else f"{len(spike.workers)} new workers"
    found = Diagnosis(
        "spike",
        "Memory spikes when a pool starts.",
        f"At {spike.sample.seconds:,.0f} s the job stood at {size_text(spike.sample.usage.total)}, which is "
        f"{size_text(spike.rise)} more than without its {workers}. {cause}",
        advice,
        line,
        find_call(history, _POOL) or find_call(history, _LOADER),
    )
    is_cured_by_sharing = spike.is_copying or spike.workers[0]._start != "fork"
    return _advised(history, found) if is_cured_by_sharing else found


def _advised(history: History, found: Diagnosis) -> Diagnosis:
    """A diagnosis of copies, with the advice that fits what the job does already."""
    return run_advice.for_copies(history, _once_shared(history, found))


def _once_shared(history: History, found: Diagnosis) -> Diagnosis:
    """The diagnosis of copies, with other advice if the job has taken the usual one already."""
    if found.kind == "ranks":
        if not (place := find_call(history, _ONCE) or find_call(history, _SHARE)):
            return found
        advice = (
            "The job shares data already. Unless this is a model on the CPU, it is other data, such as a "
            "global, or what share() warned that it left. This lists each part:"
        )
        return found._replace(advice=advice, line="print(onecopy.audit(dataset, ranks=2))", place=place)
    calls = [*calls_like(history, _SHARE), *calls_like(history, _ONCE)]
    if "onecopy.share" not in found.line or not (calls or history.has_shared_data):
        return found
    advice = "The job shares data already, so this is what stayed private."
    if found.kind != "copying":
        advice += " A spawned worker also builds the globals of each module again: make them attributes."
    plain = next((call for call in calls_like(history, _SHARE) if not call.is_exact), None)
    if plain is None or any(call.is_exact for call in calls):
        advice += " This lists each part, and why it stays:"
        return found._replace(advice=advice, line=AUDIT_LINE, place=calls[0].place if calls else found.place)
    advice += f" Sets, globals and many small objects move only with exact=True. {_AUDIT}"
    return found._replace(
        advice=advice, line="dataset = onecopy.share(dataset, exact=True)", place=plain.place
    )


def _copies(history: History, samples: list[Sample], spike: patterns.Spike | None) -> Iterator[Diagnosis]:
    explained = {worker.pid for worker in spike.workers} if spike else set()
    alive = [
        each.seconds for each in samples if explained & {process.pid for process in each.usage.processes}
    ]
    is_lasting = bool(alive) and 2 * (alive[-1] - alive[0]) > samples[-1].seconds

    def is_new(found: patterns.Duplication) -> bool:
        """False if the spike explains it: these are its workers, or others of the same pool."""
        if not spike or is_lasting:
            return True
        if not explained.isdisjoint(process.pid for process in found.processes):
            return False
        one, other = found.processes[0], spike.workers[0]
        return (one._status.name, one.parent) != (other._status.name, other.parent)

    if (found := patterns.copying(samples)) and is_new(found):
        yield Diagnosis(
            "copying",
            "Workers are copying their parent's Python objects.",
            f"By {found.sample.seconds:,.0f} s, {_each_of(len(found.processes), 'forked worker')} had made "
            f"its own copy of {size_text(found.size_each)} that it inherited. {_part_of_total(found)} "
            "Reading an object writes to its reference count, and that copies its page.",
            f"Share the data before the workers start. {_AUDIT}",
            "dataset = onecopy.share(dataset)",
            find_call(history, _WORKERS),
        )
    if (found := patterns.repeated_in_workers(samples)) and is_new(found):
        yield Diagnosis(
            "spawned",
            "Each spawned worker holds the same data.",
            f"At {found.sample.seconds:,.0f} s, {_each_of(len(found.processes), 'worker')} held "
            f"{size_text(found.size_each)} beyond its libraries, and its parent has data of its own. "
            f"{_part_of_total(found)} A spawned worker gets a pickled copy of the dataset.",
            f"Share the data before the workers start. {_AUDIT}",
            "dataset = onecopy.share(dataset)",
            find_call(history, _WORKERS),
        )
    if found := patterns.repeated_in_ranks(samples):
        yield Diagnosis(
            "ranks",
            "Each rank seems to hold the same data.",
            f"At {found.sample.seconds:,.0f} s, {_each_of(len(found.processes), 'rank')} held "
            f"{size_text(found.size_each)} beyond its libraries. {_part_of_total(found)}",
            "Unless that is a model on the CPU, share the data in every rank, and equal parts merge. For a "
            f"file, use onecopy.load(path). {_AUDIT}",
            "dataset = onecopy.share(dataset)",
            find_call(history, r"\b(np|numpy|json|pickle|torch)\.load\(|\bread_(csv|parquet)\(|Dataset\("),
        )


def _growth(history: History, samples: list[Sample]) -> Iterator[Diagnosis]:
    if (found := patterns.growth(samples, history.status == 0)) is None:
        return
    rate = found.size / (found.last.seconds - found.first.seconds)
    where = {
        "shared": "shared memory",
        "main": "the main process",
        "rank": "the ranks",
        "worker": "the workers",
    }
    part = where.get(found.fastest, "other programs")
    evidence = (
        f"It grew by {size_text(found.size)} from {found.first.seconds:,.0f} s to "
        f"{found.last.seconds:,.0f} s ({size_text(60 * rate)} a minute), mostly in {part}."
    )
    if found.is_reserved or found.is_slowing:
        reason = "The memory was reserved earlier, and is being written for the first time."
        evidence += " " + (reason if found.is_reserved else "The growth is slowing down.")
        advice, line = "It stops when the buffer is full. Check that a full one fits.", ""
        if found.fastest != "shared":
            advice += (
                " A private buffer is filled once in every process. This one is shared, and taken at once."
            )
            line = (
                "buffer = onecopy.zeros(shape, dtype)"
                if found.is_reserved
                else "cache = onecopy.Cache(max_bytes)"
            )
        place = (
            find_call(history, r"\.(zeros|empty|Array|pin_memory)\(") if line and found.is_reserved else ""
        )
        yield Diagnosis(
            "filling", "A bounded buffer is still filling. It is not a leak.", evidence, advice, line, place
        )
        return
    if (free := found.last.usage.free) is not None and not history.was_killed:
        evidence += f" At that rate, what was free would last {free / rate / 60:,.0f} minutes."
    if found.fastest == "worker":
        advice = "a cache in the dataset grows in every worker. Share one, with a limit."
        line = "dataset = onecopy.cached(dataset, max_bytes)"
    else:
        advice = "look for what keeps each step's tensors or batches, such as a list of losses."
        line = "losses.append(loss.item())"
    yield Diagnosis(
        "leak",
        "Memory leaks steadily.",
        f"{evidence} It is all newly allocated, and does not slow down.",
        "Data that is still loading, or a list that is far from its limit, looks the same: for a file, use "
        f"onecopy.load(path). Otherwise: {advice}",
        line,
    )


def _without_findings(history: History) -> Diagnosis:
    """The diagnosis for a job in which no pattern was found."""
    if len(history.samples) < 3:
        return Diagnosis(
            "short", "The job was too short to judge.", "It takes three samples. Try --interval 0.1."
        )
    usage = history.peak.usage
    evidence = f"Its peak was {size_text(usage.total)}, at {history.peak.seconds:,.0f} s."
    if usage.rss > 1.2 * usage.total:
        evidence += (
            f" RSS, which top shows, added up to {size_text(usage.rss)} only because it counts each shared "
            "page once for every process."
        )
    if history.status not in _ENDED_ON_PURPOSE and not history.was_killed:
        return Diagnosis(
            "failed",
            "The job failed, and no copies, spikes or leaks were seen.",
            evidence,
            "Read its error above. A MemoryError is one allocation that was refused, which no sample shows.",
        )
    if not history.was_killed and not process_memory.divides_shared_pages():
        return Diagnosis(
            "sandboxed",
            "No spikes or leaks were seen. This sandbox does not show which pages are copies.",
            f"{evidence} That is the whole sandbox's memory.",
            _AUDIT,
        )
    if not history.was_killed:
        return Diagnosis("clean", "Nothing is wrong with its memory.", evidence)
    if not history.ran_out_of_memory:
        return Diagnosis(
            "killed",
            "The job was killed, but not by the kernel for lack of memory.",
            f"{evidence} No copies, spikes or leaks were seen.",
            "Look for a scheduler's limit on time or memory, or a daemon such as earlyoom or systemd-oomd.",
        )
    limit = f" {usage._limit_name.capitalize()} is {size_text(usage.limit)}." if usage.limit else ""
    if history.is_under_run and any(map(patterns.is_checking, history.samples[-2:])):
        return Diagnosis(
            "full",
            "The job ran out of memory while onecopy run was checking its samples.",
            f"{evidence}{limit} The check shares the data in a child process, beside the original.",
            "Add --no-verify, or --once so that one rank loads for all.",
        )
    return Diagnosis(
        "full",
        "The job ran out of memory, and no copies, spikes or leaks were seen.",
        f"{evidence}{limit} One large allocation may have come between two samples.",
        "Load large files without a peak, set ONECOPY_DIR to keep them on a disk, or ask for more memory.",
        "data = onecopy.load(path)",
    )


def verdict_on(history: History) -> list[Diagnosis]:
    samples = [sample for sample in history.samples if not patterns.is_checking(sample)]
    # Under `onecopy run`, each rank holds its original until a loader starts, and that is no fault.
    settled = patterns.since_sharing(samples) if history.is_under_run else samples
    verdict = [run_advice.for_a_limit(history, each) for each in _limits(history)]
    if process_memory.divides_shared_pages():
        if spike := patterns.spike(samples, history.was_killed, history.is_under_run):
            verdict.append(_spike(history, spike))
        verdict += (_advised(history, each) for each in _copies(history, settled, spike))
    return [*verdict, *_growth(history, settled)] or [_without_findings(history)]
