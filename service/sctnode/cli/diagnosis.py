"""The tests behind `sctnode doctor`. Each returns what it found, or raises with what to put right."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from sctnode.config import Archive, Config, Destination
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import celery_app, check_broker
from sctnode.jobs.contacts import ECHO_TIMEOUT_S
from sctnode.jobs.database import open_database
from sctnode.jobs.files import make_data_dir
from sctnode.jobs.holdings import unrecognised_series
from sctnode.jobs.models import Scope, activations_in_force, label
from sctnode.jobs.overview import count_jobs
from sctnode.jobs.sorting import ADD_A_RULE
from sctnode.network.archive import querying
from sctnode.network.sender import echo, send_files
from sctnode.web.accounts import list_accounts

MIN_FREE_GB = 2
SERIES_LOOKED_AT = 1000


def probes(config: Config, phantom_to: Sequence[str]) -> list[tuple[str, Callable[[], str]]]:
    if unknown := [name for name in phantom_to if not config.destination(name)]:
        names = ", ".join(to.name for to in config.destinations) or "none"
        raise SctnodeError(f"There is no destination {unknown[0]!r}. The configuration has: {names}.")
    general = {
        "disk": _disk,
        "database": _database,
        "broker": _broker,
        "model": _model,
        "active models": _active_models,
        "peers": _peers,
    }
    return [
        *((name, partial(probe, config)) for name, probe in general.items()),
        *((f"destination {to.name}", partial(_destination, config, to)) for to in config.destinations),
        *((f"archive {archive.name}", partial(_archive, config, archive)) for archive in config.archives),
        *((f"phantom {to.name}", partial(_phantom, config, to)) for to in config.destinations if to.name in phantom_to),
    ]


def _disk(config: Config) -> str:
    make_data_dir(config.data_dir)
    try:
        tempfile.TemporaryFile(dir=config.data_dir).close()
    except OSError as error:
        raise SctnodeError(f"{config.data_dir} cannot be written: {error.strerror}.") from None
    free_gb = shutil.disk_usage(config.data_dir).free / 1e9
    if free_gb < MIN_FREE_GB:
        raise SctnodeError(f"only {free_gb:.1f} GB are free in {config.data_dir}. A CBCT and its result take 0.1 GB.")
    return f"{free_gb:.0f} GB free in {config.data_dir}"


def _database(config: Config) -> str:
    with open_database(config) as database, database.reading() as session:
        jobs, accounts = sum(count_jobs(session).values()), len(list_accounts(session))
        unknown = {each.header.model_name for each in unrecognised_series(session, SERIES_LOOKED_AT)}
    note = f"; no rule names the scanner model {', '.join(map(repr, sorted(unknown)))}. {ADD_A_RULE}" if unknown else ""
    return f"{'Postgres' if config.database_url else 'embedded'}; jobs: {jobs}, accounts: {accounts}{note}"


def _broker(config: Config) -> str:
    check_broker(celery_app(config))
    return "Redis" if config.broker_url else "embedded"


def _model(config: Config) -> str:
    from sctmodels.inference import load_model

    default = load_model(config.model, config.device)
    return f"the default, {default.name} ({default.sha256[:12]}), runs on {default.device}"


def _active_models(config: Config) -> str:
    from sctnode.jobs.bundles import load_stored

    with open_database(config) as database, database.reading() as session:
        found = []
        for each in activations_in_force(session):
            load_stored(config.data_dir, each.model, config.device)
            standing = "commissioned" if each.model.commissioning else "NONCLINICAL"
            found.append(f"{label(each.model)} for {Scope(each.source, each.site)}, {standing}")
    return "; ".join(found) or "none, so the default converts every CBCT"


def _peers(config: Config) -> str:
    if not (config.sources or config.archives):
        raise SctnodeError("nothing may send to this node. Add [[sources]] to the configuration.")
    if not config.destinations:
        raise SctnodeError("results have nowhere to go. Add [[destinations]] to the configuration.")
    if unrouted := [each.ae_title for each in config.sources if not config.destinations_for(each.ae_title)]:
        note = f"; no destination takes CBCTs from {', '.join(unrouted)}, so any would be held"
    else:
        note = ""
    titles = [source.ae_title for source in config.sources] + [archive.ae_title for archive in config.archives]
    senders = ", ".join(dict.fromkeys(titles))
    return f"{senders} may send to {config.dicom.ae_title} at {config.dicom.host}:{config.dicom.port}{note}"


def _destination(config: Config, to: Destination) -> str:
    echo(to, config.dicom.ae_title, ECHO_TIMEOUT_S)
    return f"{to.ae_title} at {to.host}:{to.port} answers C-ECHO"


def _archive(config: Config, archive: Archive) -> str:
    with querying(archive, config) as queries:
        queries.answers()
    polled = f"polled every {archive.poll_s:g} s" if archive.poll_s else "not polled"
    return f"{archive.ae_title} at {archive.host}:{archive.port} answers C-FIND, and is {polled}"


def _phantom(config: Config, to: Destination) -> str:
    from sctnode.dicom.trial import PATIENT_ID, RODS_HU, write_trial

    with tempfile.TemporaryDirectory() as scratch:
        output = write_trial(Path(scratch), to.profile)
        warnings = send_files(output.files, to, config.dicom.ae_title, config.dicom.timeout_s)
    low, high = to.hu_range or (min(RODS_HU), max(RODS_HU))
    rods = ", ".join(str(min(max(hu, low), high)) for hu in RODS_HU)
    warned = "".join(f" It warned with status 0x{status:04X}." for status in warnings)
    return (
        f"stored {len(output.slices)} slices and {len(output.companions)} companions for PatientID {PATIENT_ID}. "
        f"Check its density curve, and that the rods read {rods} HU, clockwise from the front.{warned}"
    )
