import subprocess
import sys

import pytest

from structclip import output_lock
from structclip.errors import StructclipError
from structclip.storage import StoragePath

HOLDER = """
import sys, time
from structclip import output_lock
from structclip.storage import StoragePath
output_lock.HEARTBEAT_SECONDS = 0.2
with getattr(output_lock, sys.argv[1])(StoragePath.from_uri(sys.argv[2])):
    print("locked", flush=True)
    time.sleep(600)
"""


@pytest.mark.parametrize("lock", ["lock_output_directory", "acquire_lease"])
def test_a_live_process_blocks_the_directory_and_a_killed_one_does_not(lock, tmp_path, monkeypatch):
    monkeypatch.setattr(output_lock, "HEARTBEAT_SECONDS", 0.4)
    acquire, directory = getattr(output_lock, lock), StoragePath.from_uri(tmp_path / "out")
    with subprocess.Popen([sys.executable, "-c", HOLDER, lock, directory.path], stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"locked\n"
            with pytest.raises(StructclipError, match="in use by another structclip process"), acquire(directory):
                pass
        finally:
            holder.kill()
    for _ in range(2):
        with acquire(directory):
            pass
    assert not list(tmp_path.glob("out/.leases/*"))
