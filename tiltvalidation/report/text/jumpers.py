"""A jumper analysis in words."""

from typing import Iterator, List

from tiltvalidation import __version__
from tiltvalidation.core.jumpers.options import format_groups
from tiltvalidation.core.jumpers.result import DOUBT_REASONS, JumperResult
from tiltvalidation.report.phrases import ABSENT, count, known, listing, percent, sentence
from tiltvalidation.report.records import DOUBT, GOOD, Explanation, KeyNumber, Table
from tiltvalidation.report.text import jumper_tables, variation
from tiltvalidation.report.text.job_notes import PROGRAMS, job_notes, migration_cautions
from tiltvalidation.report.text.jumper_reasons import (
    BASES,
    CRITERIA,
    FLAGS,
    classes_named,
    flag_phrase,
    maps_in_use,
)

TITLE = "Jumper analysis"
_MOST_FLAGS = 3  # that get a sentence each


def explain(result: JumperResult) -> Explanation:
    images = result.examined
    in_doubt = any([result.provisional, result.options.groups, _doubted(result), result.unresolved])
    # Without the images, one state may only mean that the classes failed to separate any.
    in_doubt = in_doubt or variation.may_be_continuum(result) or (not images and len(result.groups) < 2)
    return Explanation(
        tone=DOUBT if in_doubt or result.n_states is None else GOOD,
        headline=_headline(result),
        reason=" ".join(
            [_why_converged(result), _why_grouped(result), *([variation.findings(result, images)] if images else [])]
        ),
        cautions=[
            *_doubts(result),
            *_flags(result),
            *variation.cautions(result),
            *migration_cautions(result),
            *job_notes(result),
        ],
        next_steps=list(_next_steps(result)),
    )


def key_numbers(result: JumperResult) -> List[KeyNumber]:
    job, paper = result.job, result.paper
    converged = "cannot be told" if _one_iteration(result) else "not yet"
    if result.convergence_iteration is not None:
        converged = f"iteration {result.convergence_iteration}"
    published = f"converged at {paper.convergence_iteration}" if paper.convergence_iteration else "not converged"
    numbers = [
        _state_number(result),
        KeyNumber("Converged", converged, f"{job.last_iteration} is the last"),
        KeyNumber("Particles", f"{result.n_particles:,}", _jumping(result)),
        KeyNumber("Changing class", percent(result.convergence.moved_fraction), "per iteration, at the end"),
        KeyNumber("Published rule", count(len(paper.groups), "state"), published),
    ]
    if not job.has_history:
        states, _, particles, *_ = numbers
        numbers = [states, KeyNumber("Converged", "unknown", "no iterations were given")]
        numbers += [particles] * bool(result.n_particles)
    return [each for each in numbers if each.value != ABSENT]


def tables(result: JumperResult) -> List[Table]:
    published = [jumper_tables.beside_paper(result)] if result.job.has_history else []
    return [jumper_tables.states(result), *variation.table(result), *jumper_tables.pairs(result), *published]


def methods(result: JumperResult) -> str:
    job, paper, evidence = result.job, result.paper, []
    if result.migration:
        window = result.migration.transitions
        evidence.append(
            f"Back-and-forth exchange between classes was counted over iterations {window.first_iteration} to "
            f"{window.last_iteration}, with a cutoff of {result.migration.cutoff:.2f}."
        )
    if maps_in_use(result):
        evidence.append("Class maps were brought into register, and each difference was tested against its noise.")
    course = "The run had not been shown to have converged, so its states are provisional."
    if result.convergence_iteration is not None:
        course = f"From iteration {result.convergence_iteration}, there was no trend in {_steady(result)}."
    if result.examined:
        evidence.append(variation.methods(result, result.examined))
    outcome = "No number of states is given."
    if result.options.groups:
        outcome = f"The classes were grouped by hand ({_groups(result)})."
    elif result.n_states is not None:
        outcome = f"The classes held {_states(result)} (classes {_groups(result)}){_class_shares(result)}."
    left_out = [f"class {each.number} {FLAGS[each.flag]}" for each in result.decision.flagged]
    flags = [] if result.options.groups or not left_out else [f"Not counted: {listing(left_out)}."]
    if not job.has_history:
        particles = f" of {count(result.n_particles, 'particle')}" if result.n_particles else ""
        start = (
            f"The final {count(result.n_classes, 'class')} of a 3D classification{particles} were compared in "
            f"tiltvalidation {__version__}. No earlier iterations were available, so convergence was not assessed."
        )
        return " ".join([start, *evidence, outcome, *flags])
    return " ".join(
        [
            f"A {PROGRAMS[job.program]} classification of {count(result.n_particles, 'particle')} into "
            f"{count(result.n_classes, 'class')} was examined up to iteration {job.last_iteration} by jumper analysis "
            f"[Chen2014] in tiltvalidation {__version__}.",
            course,
            *evidence,
            outcome,
            *flags,
            f"The published rule gave {count(len(paper.groups), 'state')}.",
        ]
    )


def _state_number(result: JumperResult) -> KeyNumber:
    detail = f"from {count(result.n_classes, 'class')}" + ", provisional" * bool(result.provisional and result.n_states)
    if result.options.groups:
        return KeyNumber("Your states", str(len(result.groups)), detail)
    if result.n_states is None:
        return KeyNumber("States", "a continuum" if variation.has_continuum(result) else "cannot be told", detail)
    if _n_hidden(result):
        undecided = "or a continuum; " * variation.may_be_continuum(result)
        return KeyNumber("States", str(len(result.states)), f"{undecided}the classes separate {result.n_states}")
    return KeyNumber("States", _state_count(result), detail)


def _n_hidden(result: JumperResult) -> int:
    return 0 if variation.has_continuum(result) else len(result.states[len(result.groups) :])


def _class_shares(result: JumperResult) -> str:
    if len(result.groups) < 2 or not result.n_particles:
        return ""
    shares = (percent((result.particles.group == number).mean()) for number in range(1, len(result.groups) + 1))
    return f", with {listing(shares)} of the particles"


def _one_iteration(result: JumperResult) -> bool:
    return any(note.code in ("only_last_iteration", "no_history") for note in result.notes)


def _compared(result: JumperResult) -> bool:
    return sum(map(len, result.groups)) > 1


def _doubted(result: JumperResult) -> List[str]:
    return [format_groups([pair.classes]) for pair in result.decision.pairs if pair.reason in DOUBT_REASONS]


def _groups(result: JumperResult) -> str:
    return listing(format_groups([group]) for group in result.groups)


def _jumping(result: JumperResult) -> str:
    return f"{percent(result.particles.jumping.mean())} jump between states" if result.migration else ""


def _state_count(result: JumperResult) -> str:
    """Empty if it cannot be told."""
    most, fewest = result.decision.n_states, result.decision.fewest_states
    if most is None or fewest in (None, most):
        return "" if most is None else str(most)
    return f"{fewest} {'or' if fewest == most - 1 else 'to'} {most}"


def _states(result: JumperResult) -> str:
    told = _state_count(result)
    return "one distinguishable state" if told == "1" else f"{told} distinguishable states"


def _headline(result: JumperResult) -> str:
    converged = result.convergence_iteration is not None
    course = f"The classification converged at iteration {result.convergence_iteration}"
    if not converged:
        course = "Convergence cannot be told" if _one_iteration(result) else "The classification has not converged"
    if not result.job.has_history:
        course = "Convergence is unknown"
    if result.options.groups:
        return f"{course}; you have chosen {count(len(result.groups), 'state')}."
    if result.examined and result.unresolved:
        return f"{course}. {_unresolved(result)}: {variation.unresolved_clause(result, result.examined)}."
    if result.n_states is None:
        return f"{course}, {'but' if converged else 'and'} the number of states cannot be told."
    states = _states(result) + ", or a continuum" * variation.may_be_continuum(result)
    if not result.job.has_history:
        return f"{course}; the classes hold {states}."
    return f"{course}{' and' if converged else '; provisionally, it'} holds {states}."


def _unresolved(result: JumperResult) -> str:
    """The start of the headline's sentence on the strongest variation that calls for another classification."""
    first = (result.variation or [])[result.unresolved[0]]
    if first.continuous and result.n_states:
        return f"It holds {_states(result)}, and a continuum within them"
    if first.continuous:
        return "Its particles form a continuum, not separate states"
    if variation.has_continuum(result):
        return "Its particles form a continuum, and its classes also hide a difference"
    found = f"{len(result.states)} states" + " or a continuum" * variation.may_be_continuum(result)
    if _n_hidden(result):
        return f"Its particles are in {found}, but its classes hide {_n_hidden(result)} of them"
    return f"Its particles are in {found}, which its classes divide poorly"


def _steady(result: JumperResult) -> str:
    likelihood = ", the likelihood" if known(result.history.likelihood[-1]) else ""
    return f"the class sizes{likelihood} or the share of particles that change class"


def _why_converged(result: JumperResult) -> str:
    convergence = result.convergence
    if _one_iteration(result):
        return "One iteration shows no trend." if result.job.has_history else "Only the final classes are known."
    if convergence.iteration is None:
        drifting = classes_named(convergence.drifting_classes) if convergence.drifting_classes else "some classes"
        return sentence("; ".join(CRITERIA[code].format(classes=drifting) for code in convergence.unmet))
    return f"Since then there has been no trend in {_steady(result)}."


def _why_grouped(result: JumperResult) -> str:
    decision = result.decision
    if result.options.groups:
        return f"The states {_groups(result)} are your own choice, and not a finding."
    if result.groups and variation.has_continuum(result) and result.n_states is None:
        return f"The classes cut the continuum into {count(len(result.groups), 'piece')}: {_groups(result)}."
    if result.n_states is None:
        return _why_untold(result)
    if result.examined and len(result.groups) == 1:
        return f"Judged by the particle images, the good particles are all in {classes_named(result.groups[0])}" + (
            ", which do not differ." if _compared(result) else "."
        )
    if not _compared(result):
        return f"Only {classes_named(result.groups[0])} can be judged, so there was nothing to compare it with."
    if len(result.groups) == 1:
        return f"Judged by {BASES[decision.basis]}, {classes_named(result.groups[0])} are one state."
    if result.unresolved:
        return f"Judged by {BASES[decision.basis]}, the classes that differ are {_groups(result)}."
    return f"Judged by {BASES[decision.basis]}, the states are classes {_groups(result)}."


def _why_untold(result: JumperResult) -> str:
    if not result.groups:
        return "No class is large and good enough to be judged."
    if result.examined:
        return "The particles have only just been dealt out to the classes."
    if maps_in_use(result):
        return "The class maps are too noisy or too few to tell copies of one state from different states."
    if result.migration is None:
        return "No class maps were compared, and there is no migration to count."
    if result.migration.frozen:
        return "No class maps were compared, and so few particles move that copies of one state would not mix either."
    return "No class maps were compared, and no classes mix freely, so copies of one state could have gone unseen."


def _doubts(result: JumperResult) -> Iterator[str]:
    doubted = _doubted(result)
    if doubted and result.n_states is not None:
        yield f"These classes are kept apart in doubt, and may be one state: {listing(doubted)}."
    if result.decision.basis == "migration" and result.n_states is not None:
        yield "No maps back this up: copies of one state may fail to mix, and states that are much alike may mix."
    if _needs_more_classes(result) and not doubted:
        yield "Every class is a state of its own, so there may be more states than classes."
    maps, merged = maps_in_use(result), {tuple(pair.classes) for pair in result.decision.pairs if pair.merged}
    if maps and result.variation == []:
        differing = [
            format_groups([each.classes])
            for each in maps.pairs
            if each.verdict == "different" and tuple(each.classes) in merged
        ]
        if differing:
            yield (
                f"The maps of {listing(differing)} differ, but the images do not bear that out. Sorting on noise or on "
                "errors of pose does this."
            )


def _needs_more_classes(result: JumperResult) -> bool:
    """The images would have shown any further state, so only without them can there be too few classes."""
    return result.n_states == result.n_classes and not result.options.groups and not result.examined


def _flags(result: JumperResult) -> List[str]:
    flagged = result.decision.flagged
    if len(flagged) <= _MOST_FLAGS:
        return [f"Class {each.number} {flag_phrase(each)}, so it does not count as a state." for each in flagged]
    by_flag = {flag: [each.number for each in flagged if each.flag == flag] for flag in FLAGS}
    named = "; ".join(f"{flag}: {classes_named(classes)}" for flag, classes in by_flag.items() if classes)
    return [f"{count(len(flagged), 'class')} do not count as states ({named})."]


def _next_steps(result: JumperResult) -> Iterator[str]:
    convergence = result.convergence
    if (
        convergence.iterations_needed
        and not _one_iteration(result)
        and (result.job.status == "unfinished" or not result.unresolved)
    ):
        about = "at least" if convergence.needed_is_minimum else "about"
        more = count(convergence.iterations_needed, "more iteration")
        yield f"Let the classification run for {about} {more}, and analyse it again before you rely on its states."
        return
    if result.unresolved:
        yield _how_to_resolve(result)
        return
    if result.n_states is None:
        yield _how_to_tell(result)
        return
    if _doubted(result):
        yield "Refine the classes in doubt on their own and compare the maps. If they agree, merge them by hand."
    if _needs_more_classes(result):
        yield "Classify again with more classes, until some turn out to be copies of each other."
    start = ", starting from its merged map" if maps_in_use(result) else ""
    yield f"Refine each state on its own{start}."
    if any(flagged.flag == "blend" for flagged in result.decision.flagged):
        yield "To recover the particles of a blend, classify them again against the states that were found."


def _how_to_resolve(result: JumperResult) -> str:
    if variation.has_continuum(result):
        return (
            "Use a method for continuous change, such as multi-body refinement or 3D variability analysis, with the "
            "focus mask. It is in next/ (in Scipion, among the outputs), with the particles and maps of the "
            "continuum's halves."
        )
    n_classes = sum(state.population is not None for state in result.states)
    return (
        f"Classify again into {n_classes} classes, without alignment, from the particles, starting maps and focus mask "
        "in next/ (in Scipion, among the outputs). The examined particles are there too, divided by state."
    )


def _how_to_tell(result: JumperResult) -> str:
    if maps_in_use(result) or not result.groups:
        return "Check the particles and the reference, and classify again with more particles or fewer classes."
    if result.job.dimensions == 2:
        return "Compare the class averages by eye: a 2D classification has no maps to test."
    if not result.job.has_history:
        return "Analyse the particles again, together with the map of each class."
    return "Analyse the job again with its last iteration's class maps in place and in use."
