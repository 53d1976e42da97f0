"""How much memory do the cities take in a DataLoader job, and how soon does its first batch come?

Each job is a fresh process that reads 3 shuffled epochs, and is then measured from outside with its
workers alive. Figures are above the same job with no data, with or without onecopy imported,
whichever is smaller. It also draws the README's chart.
"""

import os
import statistics
from dataclasses import replace
from pathlib import Path

import chart

from onecopy._cli.demo.runner import Trial, cities_file, measure

STORES = {"plain": None, "pickled in a tensor": "peers:PickledInTensor", "onecopy": "onecopy:share"}
MIB = 1 << 20
STARTS = 5


def memory(job, stores):
    outcomes = {name: measure(replace(job, store=STORES[name])) for name in stores}
    assert len({outcome.checksum for outcome in outcomes.values()}) == 1
    idle = replace(job, path=None, count=outcomes["onecopy"].count)
    # The gaps in a parent's heap decide a few MiB for each forked worker, and any import changes them.
    empty = min(measure(replace(idle, store=store)).memory for store in (None, STORES["onecopy"]))
    return {name: (outcome.memory - empty) / MIB for name, outcome in outcomes.items()}, outcomes


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    print(f"| MiB for the data, 4 workers | {' | '.join(STORES)} | onecopy, each added worker |")
    print("|---|---|---|---|---|")
    for method in ("fork", "spawn"):
        cities = Trial(str(cities_file()), start_method=method)
        four, runs = memory(cities, STORES)
        sizes, stores = {4: four}, STORES if method == "fork" else ["onecopy"]
        sizes |= {count: memory(replace(cities, workers=count), stores)[0] for count in (1, 8)}
        added = (sizes[8]["onecopy"] - sizes[1]["onecopy"]) / 7
        print(
            f"| {method} | {' | '.join(f'{size:.0f}' for size in four.values())} | {added:.2f} |", flush=True
        )
        if method == "fork":
            chart.draw(dict(sorted(sizes.items())))

    cities = replace(cities, epochs=1)
    jobs = {"no data": replace(cities, path=None, count=runs["onecopy"].count)}
    jobs |= {name: replace(cities, store=store) for name, store in STORES.items() if store}
    starts = [[measure(job).first_batch_seconds for job in jobs.values()] for _ in range(STARTS)]
    medians = [statistics.median(column) for column in zip(*starts, strict=True)]
    medians.append(runs["plain"].first_batch_seconds)  # too slow to repeat, and too far off to need it
    print(f"\n| first batch under spawn | {' | '.join(jobs)} | plain |\n|---|---|---|---|---|")
    print(f"| seconds | {' | '.join(f'{time:.2f} ({time / medians[0]:.2f}x)' for time in medians)} |")
