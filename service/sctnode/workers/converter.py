"""The loaded models as a converter of jobs. Only a convert worker imports this module, and with it torch."""

import faulthandler
import logging
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sqlalchemy import select, update

from sctmodels.arrays.threads import leaving_a_core
from sctmodels.devices import device_name
from sctmodels.errors import ModelError
from sctmodels.inference import Model
from sctnode.accounts.audit import NODE
from sctnode.clock import utc_now
from sctnode.config import Config
from sctnode.conversion import Conversion, convert
from sctnode.conversion.review import ReviewWriter
from sctnode.coverage import Coverage
from sctnode.db.database import Database, DatabaseUnavailable
from sctnode.db.records import Companion, Inputs, Result, StoredOutput
from sctnode.db.states import State
from sctnode.db.tables import Job, StoredModel
from sctnode.dicom.profiles import Output
from sctnode.dicom.reader import Reader
from sctnode.errors import SctnodeError
from sctnode.imaging.contour_report import ContourReport
from sctnode.imaging.review import announce_review
from sctnode.method import METHOD_VERSION
from sctnode.registry.bundles import keep_copy, load_stored, tried_bundle
from sctnode.registry.model_coverage import coverage_of
from sctnode.registry.models import Scope, active_model, model_for, model_with_hash, register
from sctnode.registry.self_testing import SelfTester
from sctnode.store.damage import require_intact_inputs
from sctnode.workers.converting import Claim
from sctnode.workers.presence import Presence
from sctnode.workers.reading_ahead import ReadAhead
from sctnode.workers.reviewing import Unreviewed, add_review, claim_lost_review

log = logging.getLogger(__name__)

MODELS_KEPT_LOADED = 4


class ModelConverter:
    """Converts jobs. It looks each job's model up as it starts, so that a change of models needs no restart."""

    def __init__(self, database: Database, config: Config, presence: Presence) -> None:
        self._database, self._config, self._presence = database, config, presence
        self._last_timings_s: dict[str, float] = {}
        self.read_ahead = ReadAhead(database, config.data_dir)
        self._self_tester = SelfTester(database)
        default = tried_bundle(config.model, config.device)
        keep_copy(config.data_dir, config.model, default.card)
        self._default_hash, self._loaded = default.sha256, {default.sha256: default}
        with database.writing() as session:
            stored = register(session, default.name, default.sha256, utc_now(), NODE)
            general = active_model(session, Scope()) or stored
        try:
            self._model(general)
        except ModelError as error:  # the other models can still serve, and its own jobs say the same
            log.error("%s", error)
            self._model(stored)

    def __call__(self, claim: Claim, out: Path) -> Unreviewed:
        with self._database.reading() as session:
            stored = model_for(session, session.get_one(Job, claim.job_id))
            stored = stored or model_with_hash(session, self._default_hash)
        assert stored is not None
        self._note(claim, model_hash=stored.sha256, stage="load the model", progress=0)
        with self._watchdog(), self.read_ahead.reader() as reader, ThreadPoolExecutor(1) as meanwhile:
            where = self._database, self._config.data_dir
            checked = meanwhile.submit(require_intact_inputs, *where, claim.job_id, claim.inputs)
            try:
                return self._convert(claim, *self._model(stored), out, reader)
            finally:
                checked.result()  # damage outranks whatever the conversion made of it

    def make_lost_review(self, job_id: int) -> None:
        """If the job's worker died before it had written the review, convert once more for that alone."""
        with self._database.writing() as session:
            job = claim_lost_review(session, job_id, self._config, utc_now())
            if not (job and job.result and job.inputs):
                return
            result, inputs, stored = job.result, job.inputs, model_with_hash(session, job.result.model_hash)
        assert stored and result.review
        review = self._config.data_dir / result.review

        def write() -> ContourReport | None:
            if result.method != METHOD_VERSION:
                raise SctnodeError("Its series was made by another method. Compute it again.")
            announce_review(review)
            shutil.rmtree(series := review / "series", ignore_errors=True)
            with self._watchdog():
                require_intact_inputs(self._database, self._config.data_dir, job_id, inputs)
                report = self._conversion(inputs)(series, self._model(stored)[0], review=review).contours
            shutil.rmtree(series)
            return report

        log.warning("Job %d: its worker died before it wrote the review, which is made again", job_id)
        add_review(self._database, self._config, job_id, Unreviewed(result, write))

    @contextmanager
    def _watchdog(self) -> Iterator[None]:
        """It ends the process even if that hangs inside a library. The lease then runs out."""
        faulthandler.dump_traceback_later(self._config.limits.conversion_s, exit=True, file=2)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    def _review(self, write: ReviewWriter) -> ContourReport | None:
        """The sender gets a core to itself, unless another job waits for this worker."""
        backlog = None
        with suppress(DatabaseUnavailable), self._database.reading() as session:
            backlog = session.scalar(select(Job.id).where(Job.state == State.QUEUED).limit(1))
        with self._watchdog(), nullcontext() if backlog else leaving_a_core():
            return write()

    def _model(self, stored: StoredModel) -> tuple[Model, Coverage]:
        """The loaded model, and what it is commissioned for on this device."""
        model = self._loaded.pop(stored.sha256, None) or load_stored(self._config.data_dir, stored, self._config.device)
        self._loaded = dict([*self._loaded.items(), (stored.sha256, model)][-MODELS_KEPT_LOADED:])
        device = device_name(model.device)
        self._presence.uses(stored.name, stored.sha256, device)
        log.info("Using model %s (%s) on %s", stored.name, stored.sha256[:12], device)
        return model, self._self_tester.tested(coverage_of(stored, self._config.data_dir), model)

    def _conversion(self, inputs: Inputs) -> partial[Conversion]:
        """`convert`, with all but the model that decides the images and the contours."""
        config = self._config
        return partial(
            convert,
            [config.data_dir / name for name in inputs.cbct],
            [config.data_dir / name for name in (*inputs.planning, *inputs.grey_scale)],
            density_curve=config.dose.density_curve,
            pairing=inputs.pairing,
            structure_rules=config.structures,
        )

    def _convert(self, claim: Claim, model: Model, coverage: Coverage, out: Path, reader: Reader) -> Unreviewed:
        data_dir = self._config.data_dir
        destinations, review = self._config.destinations_for(claim.source), out / "review"
        profiles, on_step = {to.name: to.profile for to in destinations}, partial(self._enter, claim)
        writers: list[ReviewWriter] = []
        conversion = self._conversion(claim.inputs)(
            out,
            model,
            version=claim.version,
            profiles=profiles,
            review=review,
            on_step=on_step,
            reader=reader,
            postpone=writers.append,
            coverage=coverage,
        )
        self._last_timings_s = dict(conversion.timings_s)
        outputs = {to.name: _output(conversion.outputs[to.name], to.form, data_dir) for to in destinations}
        result = replace(result_of(conversion, model, data_dir), outputs=outputs, review=_stored(review, data_dir))
        return Unreviewed(result, partial(self._review, *writers))

    def _enter(self, claim: Claim, step: str) -> None:
        """Record that a step starts. Progress is the share of the last conversion's time that came before this step."""
        steps, seconds = list(self._last_timings_s), list(self._last_timings_s.values())
        self._note(
            claim, stage=step, progress=sum(seconds[: steps.index(step)]) / sum(seconds) if step in steps else None
        )

    def _note(self, claim: Claim, **values: object) -> None:
        """Update the job's row. Raises if the lease is lost, as to a late slice, which ends the conversion."""
        mine = update(Job).where(Job.id == claim.job_id, Job.lease == claim.lease)
        with suppress(DatabaseUnavailable), self._database.writing() as session:
            if not session.connection().execute(mine.values(**values)).rowcount:
                raise SctnodeError("The job has moved on.")


def result_of(conversion: Conversion, model: Model, data_dir: Path) -> Result:
    return Result(
        files=tuple(_stored(path, data_dir) for path in conversion.files),
        series_uid=conversion.series_uid,
        alignment=conversion.alignment,
        checks=conversion.findings,
        hold_reasons=conversion.hold_reasons,
        model_name=model.name,
        model_hash=conversion.model_hash,
        commissioned=conversion.commissioned,
        nonclinical_reason=conversion.nonclinical_reason,
        scan_types=conversion.scan_types,
        method=METHOD_VERSION,
        timings_s=dict(conversion.timings_s),
        cbct_to_planning=tuple(conversion.cbct_to_planning.ravel().tolist()),
        contours=conversion.contours,
        imager=conversion.imager,
    )


def _output(written: Output, form: str, data_dir: Path) -> StoredOutput:
    companions = tuple(
        Companion(each.name, each.series_uid, _stored(each.path, data_dir)) for each in written.companion_files
    )
    return StoredOutput(written.series_uid, tuple(_stored(path, data_dir) for path in written.slices), companions, form)


def _stored(path: Path, data_dir: Path) -> str:
    return path.relative_to(data_dir).as_posix()
