"""The embedded Celery transport: a folder per queue, a file per message.

Kombu's own filesystem transport lets a consumer read a message that is only half written.
"""

import os
import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils.json import dumps, loads


class Channel(virtual.Channel):
    def _folder(self, queue: str) -> Path:
        return Path(self.connection.client.transport_options["folder"], queue)

    def _new_queue(self, queue: str, **_: object) -> None:
        self._folder(queue).mkdir(exist_ok=True)

    def _put(self, queue: str, message: dict[str, Any], **_: object) -> None:
        self._new_queue(queue)
        draft = self._folder(queue) / f"{time.time_ns()}-{uuid.uuid4().hex}.draft"
        try:
            draft.write_text(dumps(message))
            draft.rename(draft.with_suffix(".json"))
        except OSError:
            draft.unlink(missing_ok=True)
            raise

    def _get(self, queue: str, timeout: float | None = None) -> dict[str, Any]:
        folder = self._folder(queue)
        for path in (folder / name for name in sorted(os.listdir(folder)) if name.endswith(".json")):  # noqa: PTH208
            try:
                text = path.read_bytes()
                path.unlink()
                return loads(text)
            except (FileNotFoundError, ValueError):
                # Another worker took it, or a power cut tore it. The scheduler repeats what is lost.
                continue
        raise Empty


class Transport(virtual.Transport):
    Channel = Channel
    driver_type = driver_name = "spool"
    polling_interval = 0.01
