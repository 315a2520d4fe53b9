"""A folder of earlier analyses, which gives `sctnode qa` its baseline and its trend without a node."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from sctnode.commissioning.catphan.records import Analysis
from sctnode.errors import Refused

_PATTERN = "catphan-*.json"


@dataclass(frozen=True)
class _Entry:
    analysis: Analysis
    baseline_since: datetime | None = None


@dataclass(frozen=True)
class History:
    folder: Path

    def like(self, analysis: Analysis) -> tuple[Analysis | None, list[Analysis]]:
        """The baseline for that phantom, station and protocol, and all of their other scans."""
        entries = {path: self._read(path) for path in sorted(self.folder.glob(_PATTERN))}
        alike = {path: each for path, each in entries.items() if each.analysis.subject == analysis.subject}
        baselines = {each.baseline_since: each.analysis for each in alike.values() if each.baseline_since}
        others = [each.analysis for path, each in alike.items() if path != self._path(analysis)]
        return baselines[max(baselines)] if baselines else None, others

    def keep(self, analysis: Analysis, baseline_since: datetime | None) -> None:
        """A scan that is analysed again keeps its first analysis, unless this one is to be the baseline."""
        path = self._path(analysis)
        if baseline_since or not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".partial")
            draft.write_bytes(TypeAdapter(_Entry).dump_json(_Entry(analysis, baseline_since), indent=2))
            draft.replace(path)

    def _path(self, analysis: Analysis) -> Path:
        """Named for the raw values, since an anonymised scan may have neither a date nor UIDs of its own."""
        values = (
            analysis.subject,
            [round(hu, 3) for hu in (*analysis.raw_hu.values(), *analysis.uniformity_hu.values())],
        )
        return self.folder / _PATTERN.replace("*", hashlib.sha256(repr(values).encode()).hexdigest()[:16])

    @staticmethod
    def _read(path: Path) -> _Entry:
        try:
            return TypeAdapter(_Entry).validate_json(path.read_bytes())
        except ValidationError:
            raise Refused(f"{path} is damaged. Restore it, or take it out of the history.") from None
