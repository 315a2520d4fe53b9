"""Analysing phantom scans, one at a time, in a process of its own that gives way to the patients' conversions."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from sctnode.child_process import ChildDied, call_in_child
from sctnode.clock import utc_now
from sctnode.config import Config
from sctnode.db.database import Database
from sctnode.db.qa_tables import PhantomScan
from sctnode.db.queries import images_of
from sctnode.errors import SctnodeError
from sctnode.periodic import repeating
from sctnode.qa.phantoms import keep_analysis, next_due
from sctnode.registry.models import Scope, active_model, bundle_folder
from sctnode.store.damage import damaged_among

if TYPE_CHECKING:
    from sctnode.commissioning.catphan.analysing import Analysed

LOOK_S, LIMIT_S, NICENESS = 3, 1800, 10
SIGNAL_S = 2  # a signal to the whole process group ends the analysis before the node begins to stop


@contextmanager
def analysing_phantoms(database: Database, config: Config) -> Iterator[None]:
    task = PhantomTask(database, config)
    with repeating("Analysing phantom scans", LOOK_S, task.run):
        try:
            yield
        finally:
            task.stopping.set()


class PhantomTask:
    """It needs no lease: nothing is recorded before the end, and two schedulers would record the same."""

    def __init__(self, database: Database, config: Config, clock: Callable[[], datetime] = utc_now) -> None:
        self._database, self._config, self._clock = database, config, clock
        self.stopping = threading.Event()

    def run(self) -> None:
        """Analyse the next scan that is due, if there is one."""
        config = self._config
        with self._database.reading() as session:
            if not ((scan := next_due(session, config, self._clock())) and scan.series):
                return
            scan_id, images = scan.id, scan.series.images
            sums = {each.path: each.sha256 for each in images_of(session, scan.series)}
            model = active_model(session, Scope(scan.series.source))
        outcome = self._outcome(sums, bundle_folder(config.data_dir, model) if model else config.model)
        if outcome is None:
            return
        with self._database.writing() as session:
            if (scan := session.get(PhantomScan, scan_id)) and not scan.signed_by:
                scan.images = images
                if isinstance(outcome, str):
                    scan.report, scan.picture, scan.problem = None, None, outcome
                else:
                    keep_analysis(session, scan, outcome.analysis, outcome.picture, config)

    def _outcome(self, sums: dict[str, str], bundle: Path | None) -> "Analysed | str | None":
        """The analysis, or why there is none. None if the node is stopping."""
        request = self._config.data_dir, sums, bundle
        try:
            return call_in_child(_analyse, *request, niceness=NICENESS, limit_s=LIMIT_S, stopping=self.stopping)
        except TimeoutError:
            return f"The analysis took over {LIMIT_S // 60} minutes."
        except ChildDied as death:
            return None if self.stopping.wait(SIGNAL_S) else str(death)
        except SctnodeError as error:
            return str(error)


def _analyse(data_dir: Path, sums: dict[str, str], bundle: Path | None) -> "Analysed":
    from sctnode.tuning import tune_torch

    tune_torch()
    from sctmodels.inference import load_model
    from sctnode.commissioning.catphan.analysing import analyse

    if damaged_among(data_dir, sums):
        raise SctnodeError("The node's copy of a slice is damaged or gone. Check the disk, and send the scan again.")
    return analyse([data_dir / name for name in sums], None, load_model(bundle, "cpu"))
