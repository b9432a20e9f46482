"""The only code that imports Ray."""

import os
import sys

from structclip.garbage_collection import reduce_collection_frequency

# With no cluster to join, Ray stays on 127.0.0.1. It reads this when it is imported; a worker has imported it already.
if not os.environ.get("RAY_ADDRESS") and "ray" not in sys.modules:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
# Ray Train would change each worker's working directory, and so the meaning of a relative path in the settings.
os.environ.setdefault("RAY_CHDIR_TO_TRIAL_DIR", "0")
# Ray Data would start an actor to collect usage statistics.
os.environ.setdefault("RAY_DATA_USAGE_DISABLED", "1")
# This is the first of structclip's packages that a worker imports.
reduce_collection_frequency()
