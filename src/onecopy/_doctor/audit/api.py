"""audit() and its report: what a dataset will cost once workers and ranks have multiplied it."""

import io
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from types import FunctionType
from typing import Any

from rich.console import Console
from rich.table import Table

from _onecopy_startup import options
from onecopy._doctor.audit import loader_costs
from onecopy._doctor.audit.findings import Finding, findings_in, is_cured_by_sharing
from onecopy._doctor.audit.listing import Placement, placements
from onecopy._doctor.audit.parts import Part
from onecopy._doctor.audit.projection import STATES, JobShape, Survey, cost_of
from onecopy._doctor.measure import process_memory
from onecopy._shm.segment import any_open
from onecopy._thresholds import NOTABLE
from onecopy._util.arguments import whole_number
from onecopy._util.messages import size_text, type_text
from onecopy._util.optional import derives_from
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError

_START_METHODS = "fork", "spawn"
_MOST_SHOWN = 20
_FORKED_WORKER = 8 << 20  # the bytes that an idle forked worker takes
_TEXT_COLUMNS = "path", "cause", "fix", "projected", "part", "share", "exact=True", "why"


@public_in("onecopy.types")
@dataclass(frozen=True, repr=False)
class Audit:
    """`data` and `totals` are in bytes, as in `totals["spawn", "now"]` and `totals["fork", "exact"]`."""

    findings: list[Finding]
    data: dict[tuple[str, str], int]  # for the dataset alone
    totals: dict[tuple[str, str], int]  # with the interpreters, and all else that this process holds
    _heading: str
    _notes: list[str]
    parts: tuple[Placement, ...] = ()  # a pickle of 0.1.0 has none, and no state "exact"

    def _tables(self) -> list[list[list[str]]]:
        """The report's tables, each as a row of column names followed by its other rows."""
        findings = [
            [each.path, size_text(each.bytes) if each.bytes else "", each.cause, each.fix]
            for each in self.findings[:_MOST_SHOWN]
        ]
        parts = [[each.path, size_text(each.bytes), *each[2:]] for each in self.parts[:_MOST_SHOWN]]
        states = [state for state in STATES if ("fork", state) in self.data]
        projections = [
            [
                method,
                *(size_text(sizes[method, state]) for sizes in (self.data, self.totals) for state in states),
            ]
            for method in _START_METHODS
        ]
        names = [f"{what} {state}" for what in ("data", "whole job") for state in states]
        tables = [
            [["path", "wasted", "cause", "fix"], *findings],
            [["part", "size", "share", "exact=True", "why"], *parts],
            [["projected", *names], *projections],
        ]
        return [table for table in tables if len(table) > 1]

    def __repr__(self) -> str:
        width = shutil.get_terminal_size((120, 0)).columns
        text = io.StringIO()
        console = Console(
            file=text,
            width=width,
            markup=False,
            emoji=False,
            force_jupyter=False,
            color_system=None,
        )
        console.print(self._heading)
        for head, *rows in self._tables():
            table = Table(show_lines="projected" not in head)
            for name in head:
                is_text = name in _TEXT_COLUMNS
                table.add_column(
                    name,
                    justify="left" if is_text else "right",
                    overflow="fold",
                    no_wrap=name in ("wasted", "size"),
                )
            for row in rows:
                table.add_row(*row)
            console.print(table)
        for note in self._notes:
            console.print(note)
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
                + "</tr>"
            )

        tables = (
            f"<table>{row(head, 'th')}{''.join(row(each, 'td') for each in rows)}</table>"
            for head, *rows in self._tables()
        )
        return "".join(
            [f"<p>{escape(self._heading)}</p>", *tables, *(f"<p>{escape(note)}</p>" for note in self._notes)]
        )


def _loader_findings(loader: Any, job: JobShape, parts: list[Part], notes: list[str]) -> list[Finding]:
    """What a loader's indices and prefetched batches cost. It adds to `notes` if batches are not counted."""
    cause = "The sampler lists its indices as Python ints, in each rank."
    fix = "Use onecopy run or onecopy.DataLoader, which keep the order of torch's own samplers in an array."
    findings = [Finding("loader.sampler", job.ranks * loader_costs.index_bytes(loader), cause, fix)]
    is_stream = derives_from(type(loader.dataset), "torch.utils.data", "IterableDataset")
    if is_stream or any(part.contents.sums.writable for part in parts):
        notes.append("Batches are not counted: reading one could change a stream, or memory that others see.")
    elif (size := loader_costs.batch_bytes(loader)) is None:
        notes.append("Batches are not counted: reading one failed, or took too long.")
    else:
        count = job.workers * (loader.prefetch_factor or 0) + 1
        cause = f"Prefetched batches: each rank holds up to {count}, of {size_text(size)} each."
        fix = "Lower prefetch_factor or num_workers, or convert to float after the batch has arrived."
        findings.append(Finding("loader.prefetch_factor", job.ranks * count * size, cause, fix))
    return [finding for finding in findings if finding.bytes >= NOTABLE]


def _rest_of_job(parts: list[Part], job: JobShape, method: str) -> int:
    """The job's memory apart from the dataset, on the assumption that each rank is like this process."""
    with suppress(OSError):
        status, pages = process_memory.status_of(os.getpid()), process_memory.pages_of(os.getpid())
        own = sum(part.contents.sums.private_bytes for part in parts)
        other = max(status.anonymous - own, 0)
        worker = _FORKED_WORKER if method == "fork" else min(other, pages.libraries)
        per_machine = pages.pss - pages.pss_anonymous - pages.pss_shared + sum(pages.held.values())
        return per_machine + job.ranks * (other + job.workers * worker)
    return 0


def _heading_for(job: JobShape, findings: list[Finding]) -> str:
    heading = "With 1 worker" if job.workers == 1 else f"With {job.workers} workers"
    if job.ranks > 1:
        heading += f" in each of {job.ranks} ranks"
    if job.method:
        heading += f" under {job.method}"
    return heading + (":" if findings else ", nothing large is multiplied.")


@public_in("onecopy")
def audit(dataset: Any, *, workers: int = 4, ranks: int = 1) -> Audit:
    """Say what is multiplied when `workers` in each of `ranks` processes read `dataset`. It changes nothing.

    Print the result, or read its `findings`, largest first, each with `path`, `bytes`, `cause` and `fix`.
    Its `parts` say what `share` does or did with each large part, with and without `exact=True`, and why.
    Given a DataLoader, it takes the workers and the start method from it, and adds its batches and indices.

    >>> result = audit({"paths": [f"{number}.jpg" for number in range(100_000)]}, workers=8)
    >>> result.findings[0].fix
    'dataset = onecopy.share(dataset)'
    """
    job = JobShape(whole_number(workers, "workers", 0), whole_number(ranks, "ranks", 1), None)
    loader = dataset if loader_costs.is_loader(dataset) else None
    if dataset is None or isinstance(dataset, (str, os.PathLike, type)):
        raise ArgumentError(
            f"audit() takes a dataset or a loader that you have built, and not a {type_text(dataset)}."
        )
    surveys = [Survey(dataset if loader is None else loader.dataset, "dataset")]
    if loader is not None:
        job = JobShape(loader.num_workers, job.ranks, loader_costs.start_method_of(loader))
        for name in "collate_fn", "worker_init_fn":
            if isinstance(function := getattr(loader, name), FunctionType):
                surveys.append(Survey(function, f"loader.{name}", surveys))
    parts = [part for survey in surveys for part in survey.parts]
    rest = {method: _rest_of_job(parts, job, method) for method in _START_METHODS}
    notes: list[str] = []
    loader_findings = [] if loader is None else _loader_findings(loader, job, parts, notes)
    findings = sorted(
        [
            *loader_findings,
            *(
                each
                for survey in surveys
                for part in survey.parts
                for each in findings_in(part, job, survey.name)
            ),
        ],
        key=lambda each: -each.bytes,
    )
    data, totals = {}, {}
    for method in _START_METHODS:
        for state in STATES:
            data[method, state] = cost_of(surveys, job, method, state)
            totals[method, state] = (
                data[method, state] + rest[method] + sum(each.bytes for each in loader_findings)
            )
    if len(findings) > _MOST_SHOWN:
        notes.append(f"{len(findings) - _MOST_SHOWN:,} smaller findings are in .findings.")
    if len(listed := placements(parts)) > _MOST_SHOWN:
        notes.append(f"{len(listed) - _MOST_SHOWN:,} smaller parts are in .parts.")
    if any(map(is_cured_by_sharing, findings)) and not os.environ.get(options.VARIABLE):
        notes.append("With no change to the code, `onecopy run train.py` shares what a loader reads.")
    if job.ranks > 1 and any_open():
        notes.append("What is shared already is not counted. Ranks have one copy of each part that is equal.")
    return Audit(findings, data, totals, _heading_for(job, findings), notes, listed)
