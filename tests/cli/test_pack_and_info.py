"""`onecopy pack` and `onecopy info`."""

import pytest

from helpers.memory import MIB
from onecopy import load
from onecopy._cli.main import main


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.onecopy"


def test_pack_and_info(tmp_path, path, capsys):
    (tmp_path / "a.csv").write_text("id;x;code\n" + "".join(f"007;1,234;{i:099}\n" for i in range(50_000)))
    assert main(["pack", str(tmp_path / "a.csv"), str(path)]) == 1
    assert "decimal=" in capsys.readouterr().err
    assert main(["pack", str(tmp_path / "a.csv"), str(path), "--decimal", ","]) == 0
    assert load(path)[0] == {"id": "007", "x": 1.234, "code": "0" * 99}
    assert main(["info", "--verify", str(path)]) == 0
    assert "list of 50,000 items" in capsys.readouterr().out
    with path.open("r+b") as file:
        file.seek(MIB)
        file.write(b"oops")
    assert main(["info", str(path)]) == 0
    assert main(["info", "--verify", str(path)]) == 1
    assert "checksum" in capsys.readouterr().err
    assert main(["pack", str(path), str(tmp_path / "a.csv")]) == 1
    assert "exists" in capsys.readouterr().err
    assert main(["pack", str(path), str(tmp_path / "again")]) == 1
    assert "checksum" in capsys.readouterr().err
