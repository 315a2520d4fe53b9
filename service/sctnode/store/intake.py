"""Taking what the listener receives: the file is synced, then its rows, and only then comes the acknowledgement."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable

from pydicom import Dataset
from sqlalchemy import select

from sctnode.clock import utc_now
from sctnode.config import Config, Source
from sctnode.db.database import Database
from sctnode.db.queries import instance_with_uid
from sctnode.db.tables import Instance, Series
from sctnode.dicom.copies import same_content, same_description, same_place
from sctnode.dicom.decoding import Decoder, DecodingError
from sctnode.dicom.files import dataset_in, open_dataset, reading
from sctnode.dicom.headers import Header, Kind
from sctnode.dicom.pixels import check_matrix, check_pixel_length
from sctnode.dicom.summarising import header_of
from sctnode.errors import DiskFull, Refused
from sctnode.store.damage import is_intact, replace_stored
from sctnode.store.disk import Disk, disk_of
from sctnode.store.filing import MAX_IMAGES, end_transfer, file_object, linked_uids, note_missed_image, stored_copy
from sctnode.store.inbox import Draft, Inbox

log = logging.getLogger(__name__)

OBJECT = "It"  # a refusal has 64 characters to reach the sender
MAX_IDENTIFIER_LENGTH = 256  # DICOM allows 64
MAX_TEXT_LENGTH = 1024  # likewise
MAX_LINKS = 1000
OTHER_CONTENT = "Its UID is already stored with other content."


class Intake:
    """The receiver of one association."""

    def __init__(self, database: Database, config: Config, on_arrival: Callable[[], None], source: Source) -> None:
        self._database, self._config, self._on_arrival, self._source = database, config, on_arrival, source
        self._association, self._inbox, self._decoder = uuid.uuid4().hex, Inbox(config.data_dir), Decoder()
        self._brought: defaultdict[str, set[str]] = defaultdict(set)  # the images' UIDs, by series
        self._grown: set[str] = set()  # the series of which an image was new
        self._failed = False

    def store(self, parts: Iterable[bytes | memoryview]) -> None:
        try:
            if not (disk := disk_of(self._config)).has_room_to_convert:
                raise DiskFull
            with self._inbox.receiving(parts, utc_now().date()) as draft:
                self._file(draft, disk)
        except Exception:
            self._failed = True
            raise

    def is_stored(self, sop_class_uid: str, sop_instance_uid: str) -> bool:
        with self._database.reading() as session:
            stored = instance_with_uid(session, sop_instance_uid.replace("\0", ""))
        if stored is None or stored.header.sop_class_uid != sop_class_uid:
            return False
        return is_intact(self._config.data_dir / stored.path, stored.sha256)

    def release(self) -> None:
        # A sender that gives up after a failure also releases, and what it has sent until then leaves no gap.
        if self._brought and not self._failed:
            with self._database.writing() as session:
                # A few copies do not show that a series which broke off earlier is whole.
                sizes = session.execute(select(Series.uid, Series.images).where(Series.uid.in_(self._brought)))
                ended = {uid for uid, images in sizes if uid in self._grown or len(self._brought[uid]) >= images}
                end_transfer(session, self._association, ended, utc_now())
            self._on_arrival()

    def close(self) -> None:
        self._inbox.close()
        self._decoder.close()

    def _file(self, draft: Draft, disk: Disk) -> None:
        dataset = dataset_in(draft.content, OBJECT) if draft.content else open_dataset(draft.path, OBJECT)
        header = _checked_header(dataset or Dataset())
        if not disk.takes_objects:
            with self._database.writing() as session:
                note_missed_image(session, header, self._association, utc_now())
            raise DiskFull
        with self._database.transaction() as connection:
            sender = self._config, self._source, self._association
            is_new = file_object(connection, header, draft.name, draft.sha256, *sender, utc_now())
            draft.make_durable()
            draft.kept = is_new  # set before the commit, since one that fails may still have gone through
        if not draft.kept:
            self._compare_with_stored(draft, header)
        if header.kind is Kind.CT:
            self._brought[header.series_uid].add(header.sop_instance_uid)
            if draft.kept:
                self._grown.add(header.series_uid)
        elif draft.kept:
            self._on_arrival()

    def _compare_with_stored(self, draft: Draft, header: Header) -> None:
        """Refuse a copy that differs from the stored object, or replace that if it is damaged.

        Acknowledging a copy that differs would lose it.
        """
        with self._database.reading() as session:
            stored = stored_copy(session, header, draft.sha256)
        if stored is None:
            return
        if not is_intact(self._config.data_dir / stored.path, stored.sha256):
            if not same_place(stored.header, header):
                raise Refused(OTHER_CONTENT)
        elif stored.sha256 == draft.sha256 or stored.header.own_output or self._stored_one_serves(stored, draft):
            return
        with self._database.writing() as session:
            replace_stored(session, self._config.data_dir, stored.id, draft, utc_now())
        log.warning("%s was damaged, and a copy from %r has taken its place", stored.path, self._source.ae_title)
        self._on_arrival()

    def _stored_one_serves(self, stored: Instance, draft: Draft) -> bool:
        """Whether the stored object is usable, as it is unless its compressed pixels came damaged.

        Raises Refused if the two differ.
        """
        dataset = open_dataset(draft.path, OBJECT) or Dataset()
        earlier = open_dataset(self._config.data_dir / stored.path, "The stored copy") or Dataset()
        if same_content(earlier, dataset, OBJECT):
            return True
        if stored.header.planes and same_description(earlier, dataset, OBJECT):
            with reading(OBJECT):
                pixels = self._decoder.frames(dataset, len(stored.header.planes))
            try:
                if (self._decoder.frames(earlier, len(pixels)) == pixels).all():
                    return True
            except DecodingError:
                return False
        raise Refused(OTHER_CONTENT)


def _checked_header(dataset: Dataset) -> Header:
    header = header_of(dataset, OBJECT)
    if not header.sop_instance_uid or (header.kind is Kind.CT and not header.series_uid):
        raise Refused("It has no SOPInstanceUID or no SeriesInstanceUID.")
    keys = header.sop_instance_uid, header.series_uid, header.frame_uid, header.identity.patient_id
    listed = (uid for listing in header.listings for uid in (listing.series_uid, *listing.instance_uids))
    named = *header.referenced_frame_uids, *header.plan_uids, *header.structure_set_uids
    if any(len(key) > MAX_IDENTIFIER_LENGTH or "\0" in key for key in (*keys, *listed, *named)):
        raise Refused("Its PatientID or one of its UIDs is malformed.")
    texts = [header.manufacturer, header.model_name, header.station_name, header.body_part, header.description]
    texts += header.series_number, header.label, header.approval, header.plan_intent, header.dose_summation
    if len(header.identity.name) > MAX_IDENTIFIER_LENGTH or max(map(len, texts)) > MAX_TEXT_LENGTH:
        raise Refused("A name or description in it is far longer than DICOM allows.")
    if len(named) + len(linked_uids(header)) + len(header.listings) + len(header.reg_items) > MAX_LINKS:
        raise Refused(f"It refers to over {MAX_LINKS:,} series, frames or plans.")
    if any(len(listing.instance_uids) > MAX_IMAGES for listing in header.listings):
        raise Refused(f"It lists a series of over {MAX_IMAGES:,} images.")
    if header.planes:
        # Once stored, a damaged slice would fail its job.
        with reading(OBJECT):
            check_matrix(dataset, OBJECT)
            check_pixel_length(dataset, len(header.planes))
    return header
