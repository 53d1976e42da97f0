"""`onecopy demo`: runs one unchanged script plain and under `onecopy run`, and prints the comparison."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rich.progress import Progress
from rich.table import Table

from onecopy._cli.demo.runner import Outcome, Trial, TrialError, cities_file, measure
from onecopy._doctor.measure.process_memory import divides_shared_pages
from onecopy._doctor.watch.terminal import plain_console
from onecopy._util.messages import item_step, printable, size_text

_CREDIT = "Data: GeoNames (geonames.org), CC BY 4.0."
_NOISE = 20 << 20  # differences between runs, and the library's own few MiB, hide any saving below this


def demo(file: Path | None, workers: int, epochs: int, start_method: str) -> None:
    console = plain_console()
    path = file or cities_file()
    base = Trial(str(path), workers=workers, epochs=epochs, start_method=start_method)
    with Progress(console=console) as progress:

        def run(label: str, trial: Trial) -> Outcome:
            task = progress.add_task(label, total=None)
            return measure(
                trial, lambda now: progress.update(task, total=now.count * epochs, completed=now.done)
            )

        plain = run("plain", base)
        shared = run("onecopy run", replace(base, is_under_run=True))
        empty = run("no data", replace(base, path=None, count=plain.count))
    if shared.checksum != plain.checksum:
        raise TrialError(
            "the shared records differ from the plain ones. Unless the file changed, this is a bug."
        )

    script = printable(shlex.join(base.script_line()))
    console.print("\nThe same script, which never imports onecopy, was started in two ways:")
    for launcher in "python", "onecopy run":
        console.print(f"$ {launcher} {script}", style="bold", soft_wrap=True)
    for line in shared.messages.splitlines():
        console.print(printable(line), soft_wrap=True)
    place = printable(path.name) + "".join(map(item_step, plain.keys))
    console.print(
        f"\n{place}: {plain.count:,} records, {workers} workers ({start_method}), {epochs} shuffled epochs"
    )
    rows: dict[str, Callable[[Outcome], str]] = {
        "memory for the data": lambda run: size_text(max(run.memory - empty.memory, 0)),
        "memory of the whole job": lambda run: size_text(run.memory),
        "time to the first batch": lambda run: f"{run.first_batch_seconds:.2f} s",
        "records per second after it": lambda run: (
            f"{run.done / (run.seconds - run.first_batch_seconds):,.0f}"
        ),
        "checksum of all batches": lambda run: f"{run.checksum:08x}",
    }
    table = Table("", "python", "onecopy run")
    for column in table.columns[1:]:
        column.justify = "right"
    for label, cell in rows.items():
        table.add_row(label, cell(plain), cell(shared))
    console.print(table)
    method = "PSS over all processes" if divides_shared_pages() else "that of the whole sandbox"
    console.print(f"Memory is {method}. The data's part is what exceeds the same job with no data.")
    if plain.memory - empty.memory < _NOISE:
        console.print("This file is too small for its memory to stand out from the noise.")
    if file is None:
        console.print(_CREDIT)
