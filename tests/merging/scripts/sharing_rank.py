"""A rank whose only change is share(). It reports the files under its data."""

import json
import os
from pathlib import Path

import onecopy
from helpers.launched_jobs import wait_for
from helpers.memory import stored_files
from helpers.rank_data import COUNT, rows

dataset = onecopy.share(rows(int(os.environ["RANK"])))
assert dataset.rows[-1]["id"] == COUNT - 1
found = {"node": os.environ["GROUP_RANK"], "files": str(sorted(stored_files().values()))}
Path(os.environ["REPORTS"], f"{os.environ['RANK']}.json").write_text(json.dumps(found))
wait_for(4)
