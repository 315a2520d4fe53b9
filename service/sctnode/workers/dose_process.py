"""One recalculation, in a process of its own at the lowest priority.

That process never opens the database: starved of CPU while it held the writers' turn, it would delay deliveries.
"""

import threading
from pathlib import Path

from sctnode.child_process import ChildDied, call_in_child
from sctnode.config.dose import DoseSettings
from sctnode.course.dose_inputs import DoseInputs
from sctnode.dose.records import DoseChange
from sctnode.errors import SctnodeError
from sctnode.store.damage import damaged_among

LOWEST_PRIORITY = 19
SIGNAL_S = 2  # a signal to the whole process group ends the recalculation before the node begins to stop


def recalculate_in_child(
    data_dir: Path, inputs: DoseInputs, settings: DoseSettings, stopping: threading.Event
) -> DoseChange | SctnodeError | None:
    """Return the figures, or why there are none. None if `stopping` was set first."""
    request, limit_s = (data_dir, inputs, settings), settings.calculation_s
    try:
        return call_in_child(_recalculate, *request, niceness=LOWEST_PRIORITY, limit_s=limit_s, stopping=stopping)
    except TimeoutError:
        return SctnodeError(f"It took over {limit_s:g} s. Raise dose.calculation_s.")
    except ChildDied as death:
        return None if stopping.wait(SIGNAL_S) else death
    except SctnodeError as error:
        return error


def _recalculate(data_dir: Path, inputs: DoseInputs, settings: DoseSettings) -> DoseChange:
    from sctnode.dose.recalculation import recalculate  # here, since it imports torch

    if damaged := damaged_among(data_dir, inputs.sums):
        raise SctnodeError(f"The node's copy of {damaged[0]} is damaged or gone. Check the disk, and restore it.")
    planning, synthetic = ([data_dir / name for name in names] for names in (inputs.planning, inputs.synthetic))
    return recalculate(data_dir / inputs.plan, planning, synthetic, data_dir / inputs.structures, settings)
