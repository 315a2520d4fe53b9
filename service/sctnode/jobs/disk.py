"""The room in `data_dir`. The node stops taking objects while it can still finish the jobs that it has."""

import shutil

from sctnode.config import Config


def free_bytes(config: Config) -> int:
    return shutil.disk_usage(config.data_dir).free


def reserve_bytes(config: Config) -> int:
    """With less free than this, the listener takes nothing."""
    reserve = round(config.limits.min_free_gb * 10**9)
    if "min_free_gb" in config.limits.model_fields_set:
        return reserve
    return min(reserve, shutil.disk_usage(config.data_dir).total // 10)


def is_low(config: Config) -> bool:
    """While there is still time to act."""
    return free_bytes(config) < reserve_bytes(config) + config.alerts.low_disk_gb * 10**9


def has_room_to_convert(config: Config) -> bool:
    """The last quarter of the reserve is for the database."""
    return free_bytes(config) >= reserve_bytes(config) // 4
