"""What the resolver answers. A job stores it, so a field that is added later needs a default."""

from dataclasses import dataclass

from sctnode.reasons import ReasonCode


@dataclass(frozen=True)
class Answer:
    """One object and the evidence for it, or the doubt that leaves none. No text in it quotes a file."""

    uid: str = ""  # of a CT's series, or of any other object itself
    evidence: str = ""
    doubt: str = ""  # beside a UID, it is why a person must confirm the object
    code: ReasonCode | None = None  # of a doubt that stops the conversion
    named: bool = False  # a CT, by a person, a REG or the CBCT's plan, and not inferred from what else has come
    may_come: bool = False  # a missing CT, or the online match, is worth waiting for
    awaited_series: frozenset[str] = frozenset()  # the UIDs of the CTs that are missing, where they are known


@dataclass(frozen=True)
class AlignmentChoice:
    """A person's choice: a REG, typed shifts, or with neither our own match on bone."""

    planning_uid: str  # it lapses if the job gets another planning CT
    reg_uid: str = ""
    cbct_to_planning: tuple[float, ...] = ()  # the matrix of typed shifts, row by row


@dataclass(frozen=True)
class Pairing:
    planning_ct: Answer  # the reference that the output lies on: a real CT, or a synthetic CT that was planned on
    grey_scale_ct: Answer = Answer()  # the real CT that the CBCT is calibrated against
    structure_set: Answer = Answer()
    plan: Answer = Answer()
    dose: Answer = Answer()
    reg: Answer = Answer()
    contending_regs: tuple[str, ...] = ()  # the UIDs of those that `reg` was picked from
    chosen_alignment: AlignmentChoice | None = None

    @property
    def obstacle(self) -> Answer | None:
        """The doubt that keeps the CBCT from being converted, if there is one."""
        return next((ct for ct in (self.planning_ct, self.grey_scale_ct) if not ct.uid), None)

    @property
    def ct_names(self) -> dict[str, str]:
        """What messages call the planning CT, and the real CT if that is another, by their UIDs."""
        names = {self.planning_ct.uid: "planning CT"}
        names.setdefault(self.grey_scale_ct.uid, "real planning CT")
        return {uid: name for uid, name in names.items() if uid}

    @property
    def companion_uids(self) -> frozenset[str]:
        """Of the structure set, the plan and the REGs that the conversion rests on."""
        return frozenset({self.structure_set.uid, self.plan.uid, self.reg.uid, *self.contending_regs}) - {""}

    @property
    def doubts(self) -> tuple[str, ...]:
        """Those that hold the result. A doubt about the plan or the dose alone only leaves the dose uncomputed."""
        return tuple(each.doubt for each in (self.planning_ct, self.reg) if each.doubt)
