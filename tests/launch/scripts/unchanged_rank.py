"""One of 4 ranks that read the same records, with no process group."""

import json
import os
import uuid
from pathlib import Path

from torch.utils.data import DataLoader

from helpers.launched_jobs import wait_for
from helpers.memory import stored_files
from helpers.unchanged_jobs import rows

loader = DataLoader(rows(), 1000)
report = {
    "total": sum(batch["id"].sum().item() for batch in loader),
    "node": os.readlink("/proc/self/ns/pid"),
    "files": sorted(set(stored_files().values())),
}
(Path(os.environ["REPORTS"]) / f"{uuid.uuid4().hex}.json").write_text(json.dumps(report))
wait_for(4)
