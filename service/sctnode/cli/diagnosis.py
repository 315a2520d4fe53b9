"""The tests behind `sctnode doctor`. Each returns what it found, or raises with what to put right."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial

from sctnode.config import Config, Destination
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import celery_app, check_broker
from sctnode.jobs.database import open_database
from sctnode.jobs.files import make_data_dir
from sctnode.jobs.models import Scope, activations_in_force, label
from sctnode.jobs.overview import count_jobs
from sctnode.network.sender import echo
from sctnode.web.accounts import user_names

MIN_FREE_GB = 2
ECHO_TIMEOUT_S = 10


def probes(config: Config) -> list[tuple[str, Callable[[], str]]]:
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
        jobs, accounts = sum(count_jobs(session).values()), len(user_names(session))
    return f"{'Postgres' if config.database_url else 'embedded'}; jobs: {jobs}, accounts: {accounts}"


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
    if not config.sources:
        raise SctnodeError("nothing may send to this node. Add [[sources]] to the configuration.")
    if not config.destinations:
        raise SctnodeError("results have nowhere to go. Add [[destinations]] to the configuration.")
    senders = ", ".join(source.ae_title for source in config.sources)
    return f"{senders} may send to {config.dicom.ae_title} at {config.dicom.host}:{config.dicom.port}"


def _destination(config: Config, to: Destination) -> str:
    echo(to, config.dicom.ae_title, ECHO_TIMEOUT_S)
    return f"{to.ae_title} at {to.host}:{to.port} answers C-ECHO"
