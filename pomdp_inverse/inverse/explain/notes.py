"""Plain words on what an answer does and does not mean."""

from collections.abc import Iterable, Iterator

from pomdp_inverse.forward.arithmetic import EXACT
from pomdp_inverse.inverse.blocks import Block
from pomdp_inverse.inverse.diagnostics.diagnosis import Diagnosis
from pomdp_inverse.inverse.formulation import Formulation
from pomdp_inverse.inverse.objectives import Optimum
from pomdp_inverse.inverse.record import Record
from pomdp_inverse.inverse.solve.answer import Answer
from pomdp_inverse.inverse.stages import Stage, Stages
from pomdp_inverse.process.wording import on_a_dropped_value

_MOST_NAMED = 3


def general_notes(program: Formulation, record: Record, answer: Answer, diagnosis: Diagnosis) -> Iterator[str]:
    """The notes that any program can get."""
    if record.arithmetic != EXACT:
        yield f"This uses the arithmetic {record.arithmetic}, which follows the dissertation and is not an expectation."
    if answer.solution is not None and answer.solution.correction:
        yield (
            f"The answer of {record.solver} ({answer.solution.correction}) failed our proof, so this one comes from "
            "HiGHS."
        )
    yield from diagnosis.notes
    yield from record.assumptions
    for term in program.unknowns.terms:
        yield from on_a_dropped_value(program.pomdp, term) if term.per == "one" else ()
    if record.regret is None:
        return
    if record.ties == record.ties_among:
        who = "Every rival" if record.ties_among_all else "Every rival examined"
        yield (
            f"{who} ties with the designated policy: under these rewards the choice makes no difference, so they "
            "do not explain it. Ask for a margin, or maximise the least gap."
        )
    elif diagnosis.no_rival_binds:
        yield (
            "No rival binds: this point is set by the bounds, the other constraints and the objective alone, "
            "not by the policy. Read the ranges instead."
        )
    if record.undetermined:
        names = [program.unknowns.describe(key) for key in record.undetermined]
        listed = ", ".join(names[:_MOST_NAMED])
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        yield f"Not determined by the policy, since no rival's gap depends on it: {listed}{more}."
    if not all(found.exact for found in record.ranges):
        yield (
            "Some ranges are outer bounds: the true ones lie within them. Where no time limit or round-off is the "
            'cause, `ranges="exact"` tightens them.'
        )


def notes_of_the_parts(program: Formulation, stages: Stages, answer: Answer, diagnosis: Diagnosis) -> Iterator[str]:
    """What the rivals, the blocks and the objectives have to say for themselves."""
    yield from _sentences(program.rivals.notes())
    if answer.status != "optimal" or answer.precision is None:
        return
    for name, block in program.blocks.items():
        component = program.model.component(name)
        if isinstance(block, Block) and component is not None and component.active:
            yield from _sentences(block.notes(program, component))
    for stage, optimum in zip(stages, answer.stages, strict=False):
        told = Optimum(optimum.loss or 0.0, answer.precision, diagnosis.least)
        yield from _sentences(stage.objective.notes(program, stage.block, told))
        if diagnosis.ranges and stage.loosens and stage.leeway is None:
            yield f"The ranges allow for as much as {stage.objective.name} can loosen the program."
    if diagnosis.ranges:
        for stage in stages_that_fit(stages, answer):
            yield f"The ranges cover {stage.objective.describe_ranges(stage.leeway or 0.0)}."


def _sentences(notes: Iterable[str] | None) -> Iterable[str]:
    return [notes] if isinstance(notes, str) else notes or ()


def stages_that_fit(stages: Stages, answer: Answer) -> list[Stage]:
    """The stages whose leeway widens the ranges: their loss is more than round-off."""
    pairs = zip(stages, answer.stages, strict=False)
    return [stage for stage, optimum in pairs if stage.leeway and abs(optimum.loss or 0.0) > (answer.precision or 0.0)]
