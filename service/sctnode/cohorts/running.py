"""Converting the cases one by one. A case's record is written after its image, so a run can stop at any moment."""

import fcntl
import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from rich.progress import Progress

from sctmodels.inference import Model
from sctnode.cohorts.cases import Case
from sctnode.cohorts.table import Row, Status, table_of
from sctnode.conversion.any_format import Options, Outcome, convert_paths
from sctnode.conversion.without_planning import FIELD_OF_VIEW_ONLY
from sctnode.dicom.folders import sync
from sctnode.errors import Refused, SctnodeError
from sctnode.image_names import image_suffix
from sctnode.method import METHOD_VERSION

log = logging.getLogger(__name__)

TABLE, _SETTINGS, _RECORD, _BEGUN, _IMAGE = "results.csv", "cohort.json", "result.json", ".begun", "sct"


@dataclass(frozen=True)
class Cohort:
    out: Path
    model: Model
    options: Options
    suffix: str | None = None  # of the images; None for the format of each case's input
    without_planning: bool = False

    def run(self, cases: Sequence[Case], progress: Progress) -> list[Row]:
        """A row for each case, and for each that an earlier run has converted and the source no longer has."""
        with self._opened():
            rows = [self._so_far(case) for case in progress.track(cases, description="finding results")]
            rows += self._left_from_earlier({case.name for case in cases})
            self._save(TABLE, table_of(rows))
            pending = [index for index, row in enumerate(rows) if row.status is Status.PENDING]
            # The case at which a run died comes last, or one that uses up the memory would stop every run.
            pending.sort(key=lambda index: (self.out / cases[index].name / _BEGUN).exists())
            for index in progress.track(pending, description="converting"):
                rows[index] = self._attempt(cases[index])
                self._save(TABLE, table_of(rows))
        return rows

    @contextmanager
    def _opened(self) -> Iterator[None]:
        settings = {
            "model": self.model.sha256,
            "method": METHOD_VERSION,
            "--alignment": self.options.alignment,
            "--format": self.suffix,
            "--without-planning": self.without_planning,
        }
        self.out.mkdir(parents=True, exist_ok=True)
        if not (self.out / _SETTINGS).exists():
            if any(not path.name.startswith(".") for path in self.out.iterdir()):
                raise Refused("The output folder holds files of something else. Give a new or empty folder.")
            self._save(_SETTINGS, json.dumps(settings).encode())
        with (self.out / _SETTINGS).open("r+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                before = json.load(file)
            except BlockingIOError:
                raise Refused("Another run is writing to this output folder. Wait until it ends.") from None
            except ValueError:
                raise Refused(f"The output folder's {_SETTINGS} is damaged. Give a new folder.") from None
            if differing := [name for name, value in settings.items() if before.get(name) != value]:
                raise Refused(f"The output folder was begun with another {' and '.join(differing)}. Give a new folder.")
            yield

    def _recorded(self, name: str) -> tuple[Row, str] | None:
        """A case's row and the fingerprint of its inputs, if its record and all of its image are there."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((self.out / name / _RECORD).read_bytes())
            row = Row(**record["row"] | {"status": Status(record["row"]["status"])})
            if record["bytes"] == _bytes_in(self.out / row.output):
                return row, record["inputs"]
        return None

    def _so_far(self, case: Case) -> Row:
        if not (recorded := self._recorded(case.name)):
            return _row(case, Status.REFUSED if case.problem else Status.PENDING, case.problem)
        with suppress(OSError):
            if not case.problem and recorded[1] == case.fingerprint():
                return _with_doubt(replace(recorded[0], source=case.source), case)
        advice = case.problem or "Delete this case's folder to convert it again."
        return replace(recorded[0], status=Status.OUTDATED, reason=f"The inputs have changed since. {advice}")

    def _left_from_earlier(self, current: set[str]) -> list[Row]:
        names = {str(path.parent.relative_to(self.out)) for path in self.out.rglob(_RECORD)}
        found = filter(None, map(self._recorded, sorted(names - current)))
        return [replace(row, status=Status.OUTDATED, reason="The source no longer has this case.") for row, _ in found]

    def _attempt(self, case: Case) -> Row:
        try:
            return _with_doubt(self._converted(case), case)
        except SctnodeError as error:
            row = _row(case, Status.REFUSED if isinstance(error, Refused) else Status.FAILED, str(error))
        except OSError as error:
            row = _row(case, Status.FAILED, f"A file cannot be read or written: {error.strerror}.")
        except Exception as error:
            log.exception("A case of the cohort has failed.")
            row = _row(case, Status.FAILED, f"Internal error ({type(error).__name__}). The traceback was printed.")
        with suppress(OSError):
            (self.out / case.name / _BEGUN).unlink()
            (self.out / case.name).rmdir()
        return row

    def _converted(self, case: Case) -> Row:
        folder, inputs = self.out / case.name, case.fingerprint()
        as_given = image_suffix(case.cbct) if isinstance(case.cbct, Path) else None if case.planning else ".nii.gz"
        image = folder / f"{_IMAGE}{self.suffix or as_given or ''}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _BEGUN).touch()
        for stale in (*folder.glob(".partial-*"), folder / _RECORD, image, image.with_name(f"{_IMAGE}.zraw")):
            shutil.rmtree(stale) if stale.is_dir() else stale.unlink(missing_ok=True)
        outcome = convert_paths(case.cbct, case.planning, image, self.model, self.options, case.pairing)
        row = _written(case, outcome, str(image.relative_to(self.out)))
        record = {"row": asdict(row), "inputs": inputs, "bytes": _bytes_in(image)}
        self._save(f"{case.name}/{_RECORD}", json.dumps(record, indent=2).encode())
        (folder / _BEGUN).unlink()
        return row

    def _save(self, name: str, content: bytes) -> None:
        draft = (self.out / name).with_name(".draft")
        draft.write_bytes(content)
        sync(draft)
        draft.replace(self.out / name)


def _bytes_in(image: Path) -> int:
    return sum(file.stat().st_size for file in (image.iterdir() if image.is_dir() else [image]))


def _row(case: Case, status: Status, reason: str) -> Row:
    return Row(case.name, case.patient, status, reason, case.source, case.cbct_uid, case.acquired)


def _with_doubt(row: Row, case: Case) -> Row:
    return replace(row, status=Status.HELD, reason=f"{case.doubt} {row.reason}".strip()) if case.doubt else row


def _written(case: Case, outcome: Outcome, output: str) -> Row:
    reason = " ".join([*outcome.hold_reasons, *[FIELD_OF_VIEW_ONLY] * outcome.field_of_view_only])
    measured = [(each.check + f" ({each.unit})" * bool(each.unit), each.value) for each in outcome.findings]
    measured += [
        (f"raw scan: {name}", value) for name, value in (vars(outcome.imager) if outcome.imager else {}).items()
    ]
    return replace(
        _row(case, Status.HELD if outcome.hold_reasons else Status.PASSED, reason),
        output=output,
        field_of_view_only=outcome.field_of_view_only,
        alignment=outcome.alignment,
        model_hash=outcome.model_hash,
        method=outcome.method,
        seconds=round(sum(outcome.timings_s.values()), 1),
        figures={name: round(value, 3) for name, value in measured if value is not None},
    )
