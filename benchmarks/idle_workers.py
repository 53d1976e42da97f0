"""What do four idle DataLoader workers cost under each start method, with the main process?"""

import sys

import peaks


def job(method):
    import os
    import warnings

    import onecopy
    from onecopy._doctor.measure.job import job_memory

    warnings.simplefilter("ignore")
    loader = onecopy.DataLoader(
        range(8), num_workers=4, persistent_workers=True, multiprocessing_context=method
    )
    list(loader)
    print(job_memory(os.getpid()))


if __name__ == "__main__":
    if sys.argv[1:]:
        job(sys.argv[1])
    else:
        for method in "fork", "forkserver", "spawn":
            print(f"{method}: {peaks.run([sys.executable, __file__, method], None)[1] >> 20} MiB")
