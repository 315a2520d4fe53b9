"""Running a commissioning's self-test on the device and with the software that are about to convert. Imports torch."""

from dataclasses import replace

from sqlalchemy.orm import Session

from sctmodels.devices import device_name
from sctmodels.inference import Model
from sctnode.accounts.audit import NODE, record
from sctnode.clock import utc_now
from sctnode.commissioning.self_test import drift_of
from sctnode.coverage import Acceptance, Coverage
from sctnode.db.commissioning_records import SelfTestRun
from sctnode.db.database import Database
from sctnode.db.tables import Commissioning
from sctnode.errors import Refused, SctnodeError
from sctnode.registry.reports import read_self_test

_ADVICE = "Go back to the software or device that it was evaluated with, or evaluate and commission it again."


def run_self_test(model: Model, recorded: bytes) -> SelfTestRun:
    try:
        drift = drift_of(model, recorded)
    except Refused as error:
        return _run(model, False, f"Its generated case is refused: {error} {_ADVICE}")
    found = f"Its generated case differs from the result in the report by {drift}."
    return _run(model, drift.passed, found if drift.passed else f"{found} {_ADVICE}")


def _run(model: Model, passed: bool, found: str) -> SelfTestRun:
    where = f"{device_name(model.device)} in {str(model.precision).removeprefix('torch.')}"
    verdict = f"The self-test of {model.name} ({model.sha256[:12]}) {'passed' if passed else 'failed'} on {where}."
    return SelfTestRun(utc_now(), passed, f"{verdict} {found}")


class SelfTester:
    """Runs a test until it has passed once in this process, and so after every upgrade and on every device.

    With a database, it records each run for the status page, the alerts and the audit trail.
    """

    def __init__(self, database: Database | None = None, actor: str = NODE) -> None:
        self._database, self._actor = database, actor
        self._passed: set[Acceptance] = set()

    def tested(self, coverage: Coverage, model: Model) -> Coverage:
        return replace(coverage, acceptances=tuple(self._tested(each, model) for each in coverage.acceptances))

    def run(self, acceptance: Acceptance, model: Model) -> SelfTestRun:
        try:
            run = run_self_test(model, read_self_test(acceptance.self_test, acceptance.self_test_sha256))
        except SctnodeError:
            run = _run(model, False, "The node's copy of its record is damaged or gone. Commission the model again.")
        if self._database:
            with self._database.writing() as session:
                self._record(session, acceptance, run)
        return run

    def _tested(self, acceptance: Acceptance, model: Model) -> Acceptance:
        if acceptance not in self._passed and not (run := self.run(acceptance, model)).passed:
            return replace(acceptance, self_test_problem=run.outcome)
        self._passed.add(acceptance)
        return replace(acceptance, self_test_problem=None)

    def _record(self, session: Session, acceptance: Acceptance, run: SelfTestRun) -> None:
        session.get_one(Commissioning, acceptance.commissioning_id).last_self_test = run
        record(session, self._actor, "ran a self-test", run.at, detail=run.outcome)
