"""The room in `data_dir`. The node stops taking objects while it can still finish the jobs that it has."""

import shutil
from dataclasses import dataclass

from sctnode.config import Config


@dataclass(frozen=True)
class Disk:
    free_bytes: int
    total_bytes: int
    reserve_bytes: int
    low: bool  # while there is still time to act

    @property
    def takes_objects(self) -> bool:
        return self.free_bytes >= self.reserve_bytes

    @property
    def has_room_to_convert(self) -> bool:
        """Whether over a quarter of the reserve is free. That last quarter is for the database."""
        return self.free_bytes >= self.reserve_bytes // 4


def disk_of(config: Config) -> Disk:
    usage, reserve = shutil.disk_usage(config.data_dir), round(config.limits.min_free_gb * 10**9)
    if "min_free_gb" not in config.limits.model_fields_set:
        reserve = min(reserve, usage.total // 10)
    return Disk(usage.free, usage.total, reserve, usage.free < reserve + config.alerts.low_disk_gb * 10**9)
