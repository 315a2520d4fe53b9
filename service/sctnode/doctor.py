"""The tests behind `sctnode doctor`. Each returns what it found, or raises with what to put right."""

import stat
import tempfile
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path

from sctnode.accounts.users import list_accounts
from sctnode.clock import site_time, utc_now
from sctnode.config import Archive, Config, Destination
from sctnode.coverage import listed
from sctnode.data_dir import DATABASE, RECEIVED, REPORTS, RESULTS, UPLOADS, make_data_dir
from sctnode.db.database import open_database
from sctnode.db.queries import count_jobs, unrecognised_series
from sctnode.db.uptime import aged
from sctnode.errors import SctnodeError
from sctnode.jobs.broker import celery_app, check_broker
from sctnode.jobs.contacts import ECHO_TIMEOUT_S
from sctnode.jobs.scanner_rules import ADD_A_RULE
from sctnode.method import METHOD_VERSION
from sctnode.network.archive import querying
from sctnode.network.sender import echo, send_files
from sctnode.network.tls import server_context
from sctnode.operations.channels import channels
from sctnode.operations.conditions import Alert, AlertKind
from sctnode.operations.precautions import lack_of_alerts, lack_of_backup, last_backup
from sctnode.operations.retention import removable
from sctnode.registry.model_coverage import coverage_of, reviews_due
from sctnode.registry.models import Scope, activations_in_force, label, lapses_in_service, list_models
from sctnode.store.disk import disk_of

SERIES_LOOKED_AT = 1000


class Reminder(SctnodeError):
    """The node works, and lacks something that the site has not declined."""


def probes(config: Config, phantom_to: Sequence[str], *, alert: bool = False) -> list[tuple[str, Callable[[], str]]]:
    if unknown := [name for name in phantom_to if not config.destination(name)]:
        names = ", ".join(to.name for to in config.destinations) or "none"
        raise SctnodeError(f"There is no destination {unknown[0]!r}. The configuration has: {names}.")
    general: dict[str, Callable[[Config], str]] = {
        "disk": _disk,
        "database": _database,
        "broker": _broker,
        "model": _model,
        "active models": _active_models,
        "commissionings": _commissionings,
        "retention": _retention,
        "time zone": _time_zone,
        "backups": _backups,
        "alerts": partial(_alerts, send=alert),
        **({"TLS": _tls} if config.dicom.tls else {}),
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
    disk = disk_of(config)
    free_gb = disk.free_bytes / 1e9
    if not disk.takes_objects:
        raise SctnodeError(f"only {free_gb:.1f} GB are free in {config.data_dir}, so objects would be refused.")
    holding = [config.data_dir / name for name in (RECEIVED, RESULTS, REPORTS, UPLOADS, DATABASE)]
    exposed = [each for each in holding if each.exists() and each.stat().st_mode & (stat.S_IROTH | stat.S_IXOTH)]
    if exposed and config.data_dir.stat().st_mode & stat.S_IXOTH:
        raise SctnodeError(f"other users can read {exposed[0]}. Run: chmod -R go= {config.data_dir}")
    return f"{free_gb:.0f} GB free in {config.data_dir}{', which is low' if disk.low else ''}"


def _retention(config: Config) -> str:
    keep_days, free_gb, found = config.retention.keep_days, config.retention.free_gb, []
    rules = (keep_days, "due for removal"), (free_gb and config.retention.treatment_days, "removable to free the disk")
    for days, what in rules:
        if days:
            with open_database(config) as database, database.reading() as session:
                before = aged(session, timedelta(days=days), utc_now())
                found.append(f"patients {what}: {len(removable(session, before))}")
    return "; ".join(found) or "off, so nothing is removed. The status page forecasts when the disk will be full"


def _time_zone(config: Config) -> str:
    whose = config.time_zone or "the machine's; set time_zone if the scanners' clocks show another time"
    return f"it is {site_time(utc_now()):%Y-%m-%d %H:%M %z} in the node's zone, which is {whose}"


def _backups(config: Config) -> str:
    with open_database(config) as database, database.reading() as session:
        if lack := lack_of_backup(session, config, utc_now()):
            raise Reminder(lack)
        last = last_backup(session)
    return f"the last was made on {site_time(last.at):%Y-%m-%d at %H:%M}" if last else "declined"


def _alerts(config: Config, *, send: bool) -> str:
    configured = channels(config)
    if not configured and send:
        raise SctnodeError("there is nobody to tell. Add [alerts.mail] or webhook_url to the configuration.")
    if lack := lack_of_alerts(config):
        raise Reminder(lack)
    if not configured:
        return "declined, so only the status page and the metrics tell of trouble"
    for tell in configured.values() if send else ():
        tell([Alert(AlertKind.TEST, utc_now().isoformat(), "This is a test from `sctnode doctor`.")])
    return f"by {' and '.join(configured)}; {'a test was sent' if send else '--alert sends a test'}"


def _tls(config: Config) -> str:
    assert config.dicom.tls is not None
    server_context(config.dicom.tls)
    plain = [each.ae_title for each in config.sources if not each.tls]
    plain += [each.ae_title for each in (*config.archives, *config.destinations) if not each.tls]
    return f"on port {config.dicom.tls_port}, {'but not required of ' + ', '.join(plain) if plain else 'for all peers'}"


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
    return f"the default, {default.name} ({default.sha256[:12]}), runs on {default.device}, by method {METHOD_VERSION}"


def _active_models(config: Config) -> str:
    from sctmodels.inference import load_model
    from sctnode.registry.bundles import load_stored

    with open_database(config) as database, database.reading() as session:
        found, activations = [], activations_in_force(session)
        default_serves = all(each.source or each.site for each in activations)
        if lapses := lapses_in_service(session, [load_model(config.model, "cpu").sha256] if default_serves else []):
            raise SctnodeError(" ".join(lapses.values()))
        for each in activations:
            load_stored(config.data_dir, each.model, config.device)
            standing = "commissioned" if each.model.commissioning else "NONCLINICAL"
            found.append(f"{label(each.model)} for {Scope(each.source, each.site)}, {standing}")
    return "; ".join(found) or "none, so the default converts every CBCT"


def _commissionings(config: Config) -> str:
    from sctnode.registry.bundles import load_stored
    from sctnode.registry.self_testing import SelfTester

    with open_database(config) as database, database.reading() as session:
        commissioned = [each for each in list_models(session) if each.commissioning]
    found = []
    for stored in commissioned:
        model = load_stored(config.data_dir, stored, config.device)
        coverage = SelfTester().tested(coverage_of(stored, config.data_dir), model)
        if problems := [each.self_test_problem for each in coverage.acceptances if each.self_test_problem]:
            raise SctnodeError(" ".join(problems))
        found.append(f"{label(stored)} passes its self-test, and covers {listed(coverage.scan_types)}")
    if due := [each.text for stored in commissioned for each in reviews_due(stored, utc_now())]:
        raise Reminder(" ".join(due))
    return ". ".join(found) or "none, so every series is marked NONCLINICAL"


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
        queries.require_access()
    polled = f"polled every {archive.poll_s:g} s" if archive.poll_s else "not polled"
    return f"{archive.ae_title} at {archive.host}:{archive.port} answers C-FIND, and is {polled}"


def _phantom(config: Config, to: Destination) -> str:
    from sctnode.demo.trial import PATIENT_ID, RODS_HU, write_trial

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
