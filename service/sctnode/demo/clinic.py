"""The clinic behind `sctnode demo`: a real node between two stand-ins, joined by DICOM on loopback."""

import secrets
import socket
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from functools import partial
from itertools import count
from pathlib import Path

from pydicom import uid
from pynetdicom import evt

from sctnode.accounts.audit import NODE
from sctnode.accounts.users import Person, add_account, hashed
from sctnode.clock import utc_now
from sctnode.config import Config, Destination
from sctnode.course.weekly_review import PatientReview, under_treatment
from sctnode.db.account_roles import AccountRole
from sctnode.db.states import State
from sctnode.demo.course import DemoCourse, Visit
from sctnode.demo.examples import REALISTIC_SPACING_MM, TINY_SPACING_MM
from sctnode.demo.planning import SPARED, TIGHT_PLAN
from sctnode.dicom.folders import require_vacant
from sctnode.errors import SctnodeError
from sctnode.network.sender import send_files
from sctnode.network.transport import application_entity, tune_socket
from sctnode.node import Node, running_node, stop_signal
from sctnode.roles import Role
from sctnode.web.views.queue import JobView, list_jobs
from sctnode.web.views.wording import person_name

LOOPBACK = "127.0.0.1"
TIMEOUT_S = 60
USER = "demo"

say = partial(print, flush=True)


def run_demo(out: Path | None, *, stay: bool, quick: bool) -> None:
    folder = _new_folder(out)
    say("Generating a head phantom that loses weight, its plan, and a simulated CBCT of each week.")
    course = DemoCourse(folder, TINY_SPACING_MM if quick else REALISTIC_SPACING_MM)
    config, inbox = _write_config(folder, course.planning_system.spared_goal_gy), folder / "planning-system"
    roles = [role for role in Role if stay or role is not Role.DOSE]  # the doses are for the pages
    with _planning_system(config.destinations[0], inbox), running_node(config, roles) as node:
        login = _make_account(node, config) if stay else ""
        if stay:
            say(login)
        for visit in course.visits():
            _treat(node, config, visit)
        say(
            f"\nThe planning system received {len(list(inbox.iterdir()))} slices, marked NONCLINICAL.\n"
            f"\n  Planning CT    {folder / 'planning'}\n  CBCTs          {folder / 'cbct'}\n  Synthetic CTs  {inbox}"
            f"\n  The course     sctnode jobs course 1 --config {folder / 'sctnode.toml'}"
        )
        if stay:
            say("\nComputing the dose of each CBCT, and adding up the courses.")
            node.watch_until(lambda: all(each.is_current for each in _reviews(node, config)))
            for review in _reviews(node, config):
                advice = [each.text for each in review.concerns] or ["Nothing warns."]
                say(f"{person_name(review.patient_name)}: {' '.join(advice)}")
            say(f"\n{login}\nUnder Patients, review the held CBCT and record a decision. Press Ctrl-C to stop.")
            node.watch_until(stop_signal().is_set)


def _reviews(node: Node, config: Config) -> list[PatientReview]:
    with node.database.reading() as session:
        return under_treatment(session, date.today() - timedelta(days=1), config)


def _new_folder(out: Path | None) -> Path:
    if out is None:
        return Path(tempfile.mkdtemp(prefix="sctnode-demo-"))
    require_vacant(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SctnodeError(f"{out} cannot be made: {error.strerror}.") from None
    return out.absolute()


def _write_config(folder: Path, spared_goal_gy: float) -> Config:
    dicom_port, web_port, tps_port = _free_ports(3)
    text = f"""\
[dicom]
port = {dicom_port}

[web]
port = {web_port}

[[sources]]
ae_title = "LINAC1"

[[destinations]]
name = "tps"
ae_title = "TPS"
host = "{LOOPBACK}"
port = {tps_port}
accept_uncommissioned = true

[[goals]]
structure = "{SPARED}"
metric = "mean"
at_most = {spared_goal_gy}
plan = "{TIGHT_PLAN}"

[[goals]]
structure = "*TV"
metric = "D95%"
at_least = 54

[[goals]]
structure = "Cord"
metric = "max"
at_most = 45

[[goals]]
structure = "PTV"
metric = "D2%"
at_most = 67

[limits]
sending_s = 120
old_cbcts = 100  # four weeks come within minutes

[alerts]
declined = true

[backups]
declined = true
"""
    (folder / "sctnode.toml").write_text(text)
    # Not load_config: SCTNODE_ variables could point the demo at a real node's database.
    return Config.model_validate({**tomllib.loads(text), "data_dir": folder / "data"})


def _free_ports(number: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(number)]


@contextmanager
def _planning_system(address: Destination, inbox: Path) -> Iterator[None]:
    inbox.mkdir()
    numbers = count(1)

    def store(event: evt.Event) -> int:
        (inbox / f"CT.{next(numbers):04}.dcm").write_bytes(event.encoded_dataset())
        return 0x0000

    entity = application_entity(address.ae_title, TIMEOUT_S)
    entity.add_supported_context(uid.CTImageStorage, uid.ImplicitVRLittleEndian)
    handlers: list = [(evt.EVT_CONN_OPEN, tune_socket), (evt.EVT_C_STORE, store)]
    entity.start_server((address.host, address.port), block=False, evt_handlers=handlers)
    try:
        yield
    finally:
        entity.shutdown()


def _treat(node: Node, config: Config, visit: Visit) -> None:
    node.watch_until(lambda: not node.not_ready())
    _push(config, visit.files)
    node.watch_until(lambda: _newest_job(node, config).state in (State.DELIVERED, State.HELD, State.FAILED))
    job = _newest_job(node, config)
    what = f"{person_name(job.patient_name)}: fraction {visit.fraction}"
    if job.state is not (State.HELD if visit.mismatched else State.DELIVERED):
        raise SctnodeError(f"{what} is {job.state}. {job.reason}")
    if visit.mismatched:
        say(f"{what} came with a wrong online match, and is held. {job.reason}")
    else:
        advice = f" {job.replanning[0]}" if job.replanning else ""
        say(f"{what} is delivered, {job.turnaround_s:.1f} s after its last image.{advice}")


def _push(config: Config, files: Sequence[Path]) -> None:
    node = Destination(name="node", ae_title=config.dicom.ae_title, host=config.dicom.host, port=config.dicom.port)
    send_files(files, node, config.sources[0].ae_title, TIMEOUT_S)


def _newest_job(node: Node, config: Config) -> JobView:
    with node.database.reading() as session:
        return list_jobs(session, None, limit=1, thresholds=config.replanning)[0]


def _make_account(node: Node, config: Config) -> str:
    """Return the line that says how to log in."""
    password = secrets.token_urlsafe(9)
    password_hash = hashed(password)
    with node.database.writing() as session:
        add_account(session, Person(USER, AccountRole.ADMIN), password_hash, utc_now(), NODE)
    return f"  Status page    {config.web.url}  (name {USER}, password {password})\n"
