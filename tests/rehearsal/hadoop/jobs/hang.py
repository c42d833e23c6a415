"""A driver that never ends, and that leaves behind an orphan in a session of its own."""

import subprocess
import time

orphan = subprocess.run("sleep 3600 >/dev/null 2>&1 & echo $!", shell=True, start_new_session=True, capture_output=True)
print(f"orphan {int(orphan.stdout)}", flush=True)
time.sleep(3600)
