"""Send the user's plug-in classes to Ray workers, which may be unable to import them."""

from __future__ import annotations

import pickle
import sys
import uuid
from typing import Any

from ray import cloudpickle

from structclip import plugins
from structclip.errors import StructclipError

_PROCESS_ID = uuid.uuid4()


class PluginBundle:
    """The classes that this process has loaded. Another process that unpickles the bundle can load them too."""

    def __init__(self) -> None:
        self._sender_id, self._classes = _PROCESS_ID, {}
        for address, plugin in plugins.imported_plugins.items():
            module = sys.modules.get(plugin.__module__)
            # An installed package is imported on the worker. Any other class travels with its code.
            is_installed = "site-packages" in str(getattr(module, "__file__", ""))
            if module and not (is_installed or plugin.__module__.startswith("structclip.")):
                cloudpickle.register_pickle_by_value(module)
            try:
                self._classes[address] = cloudpickle.dumps(plugin)
            except (pickle.PicklingError, TypeError) as error:
                raise StructclipError(
                    f"cannot send {address} to Ray workers ({error}): create such objects inside its methods, or "
                    "install its package on every node"
                ) from error

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._sender_id != _PROCESS_ID:
            plugins.received_plugins |= {address: pickle.loads(data) for address, data in self._classes.items()}
