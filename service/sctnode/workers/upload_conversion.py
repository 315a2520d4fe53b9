"""What the process that converts an upload does, from ZIP files to a ZIP file."""

import re
import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sctmodels.density import DensityCurve
from sctnode.coverage import NO_COVERAGE, Coverage
from sctnode.db.records import Result, UploadedPatient
from sctnode.dicom.exports import open_export
from sctnode.dicom.files import MAX_FILES, reading
from sctnode.dicom.identity import conflicts_among
from sctnode.errors import Refused
from sctnode.imaging.structure_rules import StructureRule

INPUTS = "cbct", "planning"
DOWNLOAD = "synthetic-ct.zip"
RESERVE_BYTES = 3 * 10**9  # a trial must never be what fills the disk


@dataclass(frozen=True)
class UploadTask:
    folder: Path
    data_dir: Path
    bundle: Path | None
    coverages: Mapping[str, Coverage]  # by the model's hash
    max_bytes: int
    density_curve: DensityCurve
    structure_rules: tuple[StructureRule, ...] = ()


def require_room(data_dir: Path, size_bytes: int) -> None:
    if shutil.disk_usage(data_dir).free < size_bytes + RESERVE_BYTES:
        raise Refused("The node's disk has no room for this upload. Ask the admin to free some space.")


def stored_name(number: int, given: str) -> str:
    """A safe name for an uploaded file.

    It is never a path, keeps enough for a message to name the file, and stays hidden if it was.
    """
    name = re.split(r"[/\\]", given)[-1]
    return f"{'.' if name.startswith('.') else ''}{number}-{re.sub(r'[^A-Za-z0-9.-]', '_', name)[-80:]}"


def unpack_archives(folder: Path, max_bytes: int) -> None:
    """Unpack the upload's ZIP files, within limits.

    Reading a member stops at its stated size, so the stated sizes are all that needs checking.
    """
    room_bytes, room_files = max_bytes, MAX_FILES
    for path in [path for name in INPUTS for path in sorted((folder / name).glob("[!.]*.[zZ][iI][pP]"))]:
        with reading("A ZIP file"), zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            size_bytes = sum(member.file_size for member in members)
            room_bytes, room_files = room_bytes - size_bytes, room_files - len(members)
            if min(room_bytes, room_files) < 0:
                raise Refused(f"The ZIP files hold over {max_bytes:,} bytes or {MAX_FILES:,} files.")
            if any(member.flag_bits & 1 or member.compress_type not in (0, zipfile.ZIP_DEFLATED) for member in members):
                raise Refused("A ZIP file has a password or an unusual compression. Unpack it, and upload its files.")
            require_room(folder, size_bytes)
            unpacked = path.with_name(f"{path.name}.d")
            unpacked.mkdir()
            for number, member in enumerate(members):
                with archive.open(member) as source, (unpacked / stored_name(number, member.filename)).open("xb") as to:
                    shutil.copyfileobj(source, to)
        path.unlink()


def convert_upload(task: UploadTask) -> tuple[Result, UploadedPatient]:
    unpack_archives(task.folder, task.max_bytes)
    # Here, since the web process imports this module and must not load torch.
    from sctmodels.inference import load_model
    from sctnode.conversion import convert
    from sctnode.registry.self_testing import SelfTester
    from sctnode.workers.converter import result_of

    model = load_model(task.bundle, "cpu")  # a GPU's memory belongs to the clinic's worker
    cbct, planning = (task.folder / name for name in INPUTS)
    out, review = task.folder / "synthetic-ct", task.folder / "review"
    conversion = convert(
        cbct,
        planning,
        out,
        model,
        review=review,
        density_curve=task.density_curve,
        structure_rules=task.structure_rules,
        coverage=SelfTester().tested(task.coverages.get(model.sha256, NO_COVERAGE), model),
    )
    result = result_of(conversion, model, task.data_dir)
    shutil.make_archive(str((task.folder / DOWNLOAD).with_suffix("")), "zip", task.folder, out.name)
    shutil.rmtree(out)
    download, images = (path.relative_to(task.data_dir).as_posix() for path in (task.folder / DOWNLOAD, review))
    return replace(result, files=(download,), outputs={}, review=images), _patient_of(cbct, planning)


def _patient_of(cbct: Path, planning: Path) -> UploadedPatient:
    from sctnode.conversion.inputs import identities_in

    export = open_export(cbct, planning)
    (images, companions), first = identities_in(export), export.cbct.first
    conflicts = conflicts_among(images + companions)
    return UploadedPatient(first.identity.patient_id, first.identity.name, first.acquired, conflicts)
