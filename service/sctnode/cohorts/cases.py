"""The cases of a cohort. Whatever looks like a patient becomes one, if only to say why it cannot be converted."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.progress import Progress

from sctnode.commissioning.sources.catalogue import Catalogue, Entry, PatientSeries, read_catalogue
from sctnode.data_dir import sha256_of
from sctnode.dicom.files import Paths
from sctnode.dicom.resolver import Pairing, resolve
from sctnode.dicom.scanners import Rule
from sctnode.errors import Refused
from sctnode.image_names import image_name

_LONGEST_ID = 40  # characters of it in a folder's name


@dataclass(frozen=True, repr=False)
class Case:
    name: str  # of its folder in the output, and unique
    patient: str
    source: str  # its folder, from the cohort's
    problem: str = ""  # why it cannot be converted
    doubt: str = ""  # why its result is held, whatever the checks find
    cbct: Paths = ()
    planning: Paths | None = None
    pairing: Pairing | None = None
    cbct_uid: str = ""
    acquired: str = ""

    def fingerprint(self) -> str:
        """Of the inputs, wherever they are kept."""
        files = [each for each in (self.cbct, self.planning) if isinstance(each, Path)]
        data = [raw for each in files if each.suffix == ".mhd" for raw in sorted(each.parent.glob(f"{each.stem}.*raw"))]
        parts = [sha256_of(file) for file in files + data] + [self.cbct_uid]
        if pairing := self.pairing:
            parts += [pairing.planning_ct.uid, *sorted(pairing.companion_uids)]
        parts += [str(len(each)) for each in (self.cbct, self.planning) if isinstance(each, list)]
        return _digest(*parts)


def find_cases(
    source: Path, out: Path, rules: Sequence[Rule], progress: Progress, *, without_planning: bool = False
) -> list[Case]:
    if not source.is_dir():
        raise Refused(f"{source} is not a folder. Check the path.")
    folders, closed = _listing(source, out)
    if any((image_name(name) or "").lower() == "cbct" for names in folders.values() for name in names):
        cases = [
            _image_case(source, folder, names, without_planning)
            for folder, names in folders.items()
            if not names or any(map(image_name, names))
        ]
    else:
        paths = [str(folder / name) for folder, names in folders.items() for name in names]
        cases = list(_dicom_cases(source, read_catalogue(paths, rules, 1, progress), without_planning))
    if not cases:
        raise Refused(f"{source} holds neither DICOM scans nor folders with a cbct.nii.gz or cbct.mha.")
    return cases + [_folder_case(source, folder, f"The folder cannot be read: {why}.") for folder, why in closed]


def _listing(source: Path, out: Path) -> tuple[dict[Path, list[str]], list[tuple[Path, str | None]]]:
    """The files of each folder that has some or is empty, and the folders that cannot be read. Links are followed."""
    folders, closed = {}, []
    walk = os.walk(
        source, followlinks=True, onerror=lambda error: closed.append((Path(error.filename), error.strerror))
    )
    for place, below, names in walk:
        folder, was_leaf = Path(place), not below
        passed = {out.resolve(), *(each.resolve() for each in (folder, *folder.parents))}
        below[:] = sorted(name for name in below if name[0] != "." and (folder / name).resolve() not in passed)
        files = sorted(name for name in names if name[0] != ".")
        broken = [name for name in files if not (folder / name).exists() and not image_name(name)]
        closed += [(folder / name, "it is a link to nothing") for name in broken]
        if files or was_leaf:
            folders[folder] = [name for name in files if (folder / name).is_file() or image_name(name)]
    return folders, closed


def _folder_case(source: Path, folder: Path, problem: str = "") -> Case:
    place, patient = folder.relative_to(source), source.resolve().name if folder == source else folder.name
    return Case(str(place) if place.parts else patient, patient, str(place), problem)


def _image_case(source: Path, folder: Path, names: Sequence[str], without_planning: bool) -> Case:
    cbcts, cts = (
        [folder / name for name in names if (image_name(name) or "").lower() == wanted] for wanted in ("cbct", "ct")
    )
    cts = [] if without_planning else cts
    if not cbcts:
        return _folder_case(source, folder, "The folder has no image named cbct.")
    if len(cbcts) > 1 or len(cts) > 1:
        return _folder_case(source, folder, "The folder has several images named cbct or ct. Keep one of each.")
    return replace(_folder_case(source, folder), cbct=cbcts[0], planning=cts[0] if cts else None)


def _dicom_cases(source: Path, catalogue: Catalogue, without_planning: bool) -> Iterator[Case]:
    damaged = defaultdict(list)
    for path in map(Path, catalogue.unreadable):
        damaged[path.parent].append(path.name)
    for patient_id, patient in catalogue.everyone.items():
        cbcts = sorted(patient.cbcts + patient.short_cbcts, key=lambda entry: str(entry.header.acquired))
        if not cbcts:
            problem = "The export has no CBCT of this patient. If it has, give the linac's model as --cbct-model."
            yield replace(
                _named(source, patient_id, patient.cts + patient.companions + patient.others), problem=problem
            )
        for cbct in cbcts:
            case = _named(source, patient_id, [cbct], cbct)
            case = replace(case, cbct=cbct.files) if without_planning else _paired(case, cbct, patient)
            near = {Path(path).parent for entry in (cbct, *patient.cts, *patient.companions) for path in entry.files}
            doubt = "A file beside this patient's is damaged, and may be a slice or a REG of this case."
            yield replace(case, doubt=doubt) if near & damaged.keys() else case
    for folder, names in damaged.items():
        problem = f"{len(names)} of the folder's files cannot be read, such as {names[0]}. Export them again."
        yield replace(_folder_case(source, folder, problem), patient="")


def _named(source: Path, patient_id: str, entries: Sequence[Entry], cbct: Entry | None = None) -> Case:
    """An ID is any text, so only its plain letters go into the name. The digest keeps names apart."""
    uid, acquired = (cbct.header.series_uid, cbct.header.acquired) if cbct else ("", None)
    plain = re.sub(r"[^A-Za-z0-9]+", "-", patient_id)[:_LONGEST_ID].strip("-")
    day = f"{acquired:%Y%m%d}" if acquired else ""
    folder = Path(os.path.commonpath({Path(path).parent for entry in entries for path in entry.files}) or ".")
    name = "_".join(filter(None, (plain, day, _digest(patient_id, uid)[:12])))
    when = acquired.isoformat(timespec="seconds") if acquired else ""
    return Case(name, patient_id, str(folder.relative_to(source)), cbct_uid=uid, acquired=when)


def _paired(case: Case, cbct: Entry, patient: PatientSeries) -> Case:
    """As for `convert`, a lone CT needs no plan or REG that names it. Among several, none is guessed."""
    if not patient.cts:
        return replace(case, problem="The export has no planning CT of this patient.")
    cts = patient.cts + [each for each in patient.others if each.header.own_output]  # a replan may lie on one of ours
    objects = replace(patient, cts=cts).seen_from(cbct)
    pairing = resolve(objects)
    if pairing.obstacle and not pairing.obstacle.awaited_series and len(patient.cts) == 1:
        pairing = resolve(objects, patient.cts[0].header.series_uid)
    if pairing.obstacle:
        return replace(case, problem=pairing.obstacle.doubt)
    files = [*cbct.files, *(path for entry in patient.companions for path in entry.files)]
    planning = [path for ct in cts if ct.header.series_uid in pairing.ct_names for path in ct.files]
    return replace(case, cbct=files, planning=planning, pairing=pairing)


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
