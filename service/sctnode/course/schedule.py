"""Which fractions a patient has had, and which CBCT shows the anatomy of each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from itertools import count, islice, pairwise, takewhile

from sctnode.db.dose_tables import Correction
from sctnode.dicom.headers import Header, TreatedBeam
from sctnode.dose.wording import in_ranges

NEW_COURSE_AFTER = timedelta(days=21)  # without a CBCT or a fraction, if another plan follows
LEAST_BETWEEN_FRACTIONS = timedelta(hours=3)
WHOLE_SHARE = 0.98
MOST_MISSING_RECORDS = 100  # a larger step in the fractions' numbers is no count

RecordedBeam = tuple[datetime, TreatedBeam]


@dataclass(frozen=True)
class Cbct:
    job_id: int
    at: datetime  # by the site's clock
    plan_uid: str  # empty if it is not known
    has_dose: bool


@dataclass(frozen=True)
class ScheduledFraction:
    at: datetime  # the end of its day, unless a record gives the time
    plan_uid: str
    recorded: bool = False
    number: int = 0  # in its plan, as a record has it
    share: float = 1
    beams: tuple[int, ...] = ()  # the numbers of those that its records have
    job_id: int | None = None  # of the CBCT that stands for it
    scanned: bool = False  # that CBCT is its own


@dataclass(frozen=True)
class Schedule:
    fractions: tuple[ScheduledFraction, ...]
    cbcts: tuple[Cbct, ...]  # of this course
    total: int | None  # as corrected
    count_is_known: bool  # from treatment records, or from a physicist
    assumptions: tuple[str, ...]


def schedule_of(cbcts: Sequence[Cbct], records: Sequence[Header], correction: Correction) -> Schedule:
    """The patient's latest course. `records` are treatment records that have a time, a plan and a treated beam."""
    sessions, without_plan = _sessions(records), {each.job_id for each in cbcts if not each.plan_uid}
    events = sorted([(each.at, each.plan_uid) for each in cbcts] + [(each.at, each.plan_uid) for each in sessions])
    first_day = _first_day(events, correction)
    cbcts = _with_plans([each for each in cbcts if each.at.date() >= first_day])
    sessions = [each for each in sessions if each.at.date() >= first_day]
    recorded_days = {each.at.date() for each in sessions}
    days = sorted({(each.at.date(), each.plan_uid) for each in cbcts if each.at.date() not in recorded_days})
    fractions = _with_unrecorded(sessions, [ScheduledFraction(_end_of(day), plan_uid) for day, plan_uid in days])
    if correction.as_of is None or correction.as_of < first_day:
        correction = Correction()
    counted, fractions = fractions, _corrected(fractions, correction)
    fractions = [_matched(each, cbcts) for each in fractions]
    notes = [*_assumptions(fractions, cbcts, correction, len(fractions) - len(counted))]
    days_with_plan = {each.at.date() for each in cbcts if each.job_id not in without_plan} | recorded_days
    days_without = {each.at.date() for each in cbcts} - days_with_plan
    if assumed := [number for number, each in enumerate(fractions, 1) if each.at.date() in days_without]:
        notes.append(f"Nothing says which plan was given in {in_ranges(assumed)}, so the one before or after is taken.")
    if events and events[0][0].date() < first_day:
        notes.append(f"The course begins on {first_day}. What was given before is left out, as another course.")
    known = correction.given is not None or {s.plan_uid for s in sessions} == {each.plan_uid for each in fractions}
    return Schedule(tuple(fractions), tuple(cbcts), correction.total, known, tuple(notes))


def _with_plans(cbcts: Sequence[Cbct]) -> list[Cbct]:
    """In order. One whose plan is not known takes that of the nearest earlier one, or else of the first."""
    ordered = sorted(cbcts, key=lambda each: (each.at, each.job_id))
    plan_uid, result = next((each.plan_uid for each in ordered if each.plan_uid), ""), []
    for each in ordered:
        plan_uid = each.plan_uid or plan_uid
        result.append(replace(each, plan_uid=plan_uid))
    return result


def _sessions(records: Sequence[Header]) -> list[ScheduledFraction]:
    """A linac may write a record for each beam, and another for the rest of an interrupted one."""
    grouped: dict[tuple[str, int | date], set[RecordedBeam]] = defaultdict(set)
    for record in records:
        for beam in record.treated_beams:
            assert record.acquired
            # A record that is exported again under a new UID is the same in all this.
            grouped[min(record.plan_uids), beam.fraction_number or record.acquired.date()].add((record.acquired, beam))
    sessions = []
    for (plan_uid, number), of_number in grouped.items():
        for beams in _apart(of_number):
            if times := [at for at, beam in beams if beam.delivered_mu or not beam.specified_mu]:
                at = times[0] if times[0].time() != time() else _end_of(times[0].date())
                stated, which = number if isinstance(number, int) else 0, sorted({beam.number for _, beam in beams})
                sessions.append(ScheduledFraction(at, plan_uid, True, stated, _share(beams), tuple(which)))
    return sorted(sessions, key=lambda each: (each.at, each.number, each.plan_uid))


def _apart(beams: Iterable[RecordedBeam]) -> list[list[RecordedBeam]]:
    """A whole beam that is given again hours later begins another fraction, though the records number both alike."""
    fractions: list[list[RecordedBeam]] = [[]]
    for at, beam in sorted(beams, key=lambda each: (each[0], each[1].number)):
        before = [each for each in fractions[-1] if each[1].number == beam.number]
        if before and at - before[-1][0] > LEAST_BETWEEN_FRACTIONS and _share(before) == 1:
            fractions.append([])
        fractions[-1].append((at, beam))
    return fractions


def _share(beams: Sequence[RecordedBeam]) -> float:
    """Of their monitor units, that was delivered. A continuation specifies only what was left of its beam."""
    specified_mu: dict[int, float] = defaultdict(float)
    for _, beam in beams:
        specified_mu[beam.number] = max(specified_mu[beam.number], beam.specified_mu)
    if not all(specified_mu.values()):
        return 1
    share = sum(beam.delivered_mu for _, beam in beams) / sum(specified_mu.values())
    return round(share, 3) if share < WHOLE_SHARE else 1


def _first_day(events: Sequence[tuple[datetime, str]], correction: Correction) -> date:
    """A physicist's first day holds over the breaks that there were when it was set."""
    first_day = correction.first_day or date.min
    for index, ((before, _), (after, _)) in enumerate(pairwise(events), 1):
        settled = correction.first_day and correction.as_of and after.date() <= correction.as_of
        plans_before, plans_after = ({plan for _, plan in part if plan} for part in (events[:index], events[index:]))
        if after - before > NEW_COURSE_AFTER and plans_before.isdisjoint(plans_after) and not settled:
            first_day = max(first_day, after.date())
    return first_day


def _with_unrecorded(
    sessions: Sequence[ScheduledFraction], scanned_days: Sequence[ScheduledFraction]
) -> list[ScheduledFraction]:
    """A day with a CBCT counts, unless the numbers of the records around it leave no fraction for it."""
    recorded = {each.plan_uid for each in sessions}
    fractions = [*sessions, *(each for each in scanned_days if each.plan_uid not in recorded)]
    first_plan = min((*sessions, *scanned_days), key=lambda each: each.at).plan_uid if fractions else ""
    for plan_uid in recorded:
        own, days = ([each for each in some if each.plan_uid == plan_uid] for some in (sessions, scanned_days))
        before = [each for each in days if each.at < own[0].at]
        missing = own[0].number - 1 if 0 < own[0].number <= MOST_MISSING_RECORDS else len(before)
        if plan_uid != first_plan:  # a replan's numbers may go on from those of the plan before
            missing = min(missing, len(before))
        fractions += _filled(missing, before, None, own[0])
        for earlier, later in pairwise(own):
            missing = later.number - earlier.number - 1 if earlier.number else 0
            between = [each for each in days if earlier.at < each.at < later.at]
            fractions += _filled(missing if 0 < missing <= MOST_MISSING_RECORDS else 0, between, earlier, later)
        fractions += [each for each in days if each.at > own[-1].at]
    return sorted(fractions, key=lambda each: (each.at, each.plan_uid))


def _filled(
    missing: int, scanned: Sequence[ScheduledFraction], earlier: ScheduledFraction | None, later: ScheduledFraction
) -> list[ScheduledFraction]:
    """So many fractions before `later`: on the days with a CBCT, then on working days, and then on `earlier`'s."""
    taken = list(scanned[len(scanned) - min(missing, len(scanned)) :])
    free = (day for day in _working_days(later.at.date(), -1) if all(day != each.at.date() for each in taken))
    days = (max(day, earlier.at.date()) if earlier else day for day in islice(free, missing - len(taken)))
    return taken + [ScheduledFraction(_end_of(day), later.plan_uid) for day in days]


def _corrected(fractions: list[ScheduledFraction], correction: Correction) -> list[ScheduledFraction]:
    """Too many lose their first days, as a rehearsal is the likeliest. Too few gain the first free working days."""
    given, as_of = correction.given, correction.as_of
    until = [each for each in fractions if as_of and each.at.date() <= as_of]
    if given is None or as_of is None or not until:
        return fractions
    doubted_first = sorted(until, key=lambda each: each.recorded)
    kept, first, taken = doubted_first[max(len(until) - given, 0) :], until[0], {each.at.date() for each in until}
    since = islice(_working_days(first.at.date(), 1), (as_of - first.at.date()).days)
    free = [day for day in since if day <= as_of and day not in taken]
    for day in [*free, *islice(_working_days(first.at.date(), -1), given)][: given - len(kept)]:
        plan_uid = next((each for each in reversed(until) if each.at.date() < day), first).plan_uid
        kept.append(ScheduledFraction(_end_of(day), plan_uid))
    return sorted(kept, key=lambda each: (each.at, each.plan_uid)) + fractions[len(until) :]


def _matched(fraction: ScheduledFraction, cbcts: Sequence[Cbct]) -> ScheduledFraction:
    """With the last CBCT of its day before the beam, or else one after it, or else the nearest earlier one."""
    usable = [each for each in cbcts if each.has_dose and each.plan_uid == fraction.plan_uid]
    own = [each for each in usable if each.at.date() == fraction.at.date()]
    before = [each for each in own or usable if each.at <= fraction.at]
    chosen = before[-1:] or own[:1]
    return replace(fraction, job_id=chosen[0].job_id, scanned=bool(own)) if chosen else fraction


def _assumptions(
    fractions: Sequence[ScheduledFraction], cbcts: Sequence[Cbct], correction: Correction, added: int
) -> Iterator[str]:
    unrecorded = [number for number, each in enumerate(fractions, 1) if not each.recorded]
    if len(unrecorded) == len(fractions):
        yield "No treatment record has come, so each day with a CBCT counts as one fraction."
        days = {each.at.date() for each in fractions}
        between = takewhile(lambda day: day < max(days), _working_days(min(days), 1)) if days else ()
        if correction.given is None and (free := sum(day not in days for day in between)):
            yield f"Working days without a CBCT, {free} so far, are not counted. Correct the count if need be."
    elif unrecorded:
        yield f"The fractions are those of the treatment records. There is none of {in_ranges(unrecorded)}."
    else:
        yield "The fractions are those of the treatment records."
    beams: dict[str, set[int]] = defaultdict(set)
    for each in fractions:
        beams[each.plan_uid].update(each.beams)
    if lacking := [
        n for n, each in enumerate(fractions, 1) if each.recorded and set(each.beams) < beams[each.plan_uid]
    ]:
        yield f"A beam has no record in {in_ranges(lacking)}, and is taken to have been given."
    if correction.given is not None:
        how = (
            f" That adds {added}, on working days."
            if added > 0
            else f" That drops {-added}, from the start." * bool(added)
        )
        yield f"A physicist has set the count to {correction.given}, up to {correction.as_of}.{how}"
    if correction.total:
        yield f"A physicist has set the course's length to {correction.total} fractions."
    scans = Counter((each.at.date(), each.plan_uid) for each in cbcts)
    given = Counter((each.at.date(), each.plan_uid) for each in fractions)
    if several := [
        n for n, each in enumerate(fractions, 1) if scans[key := (each.at.date(), each.plan_uid)] > given[key]
    ]:
        yield f"Of the several CBCTs of {in_ranges(several)}, one counts: the last before the beam that has a dose."
    if untreated := sorted({day for day, _ in scans} - {day for day, _ in given}):
        yield f"No fraction is counted for the CBCT of {', '.join(map(str, untreated))}."


def _working_days(start: date, step: int) -> Iterator[date]:
    """Monday to Friday, from the day after or before `start`."""
    days = (start + timedelta(days=step * number) for number in count(1))
    return (day for day in days if day.weekday() < 5)


def _end_of(day: date) -> datetime:
    return datetime.combine(day, time.max)
