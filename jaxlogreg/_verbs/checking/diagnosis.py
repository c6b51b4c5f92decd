"""Naming a mistake by fitting what the caller's function returned to the objective's own parts."""

import functools

import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import numerics
from jaxlogreg._boundary.batch import task_for
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._results.tables import feature_names
from jaxlogreg._task import Task
from jaxlogreg._verbs.checking import mistakes
from jaxlogreg._verbs.checking.closed_form import ClosedForm
from jaxlogreg._verbs.checking.methods import Derivatives, Reference, relative_error
from jaxlogreg._verbs.checking.mistakes import Form, Layout
from jaxlogreg._verbs.checking.probes import Probes

_MOST_PLACES = 6
# An error below this may be the rounding of a float32 step inside a float64 function.
_LIKE_ROUNDING = 1e-5


class Diagnosis:
    def __init__(self, problem: Problem, reference: Reference) -> None:
        self.problem, self.reference = problem, reference
        self._parts = functools.cache(self._parts_under)

    def describe(self, function: str, values: np.ndarray, tolerance: float) -> str:
        """What follows "Your gradient", for a function whose `values` are wrong."""
        names = self._fewest_mistakes(function, values, tolerance)
        return ", and ".join(names) if names else self._places(function, values, tolerance)

    def _fewest_mistakes(self, function: str, values: np.ndarray, tolerance: float) -> list[str]:
        best: tuple[float, float, list[str]] = (np.inf, np.inf, [])
        for form in mistakes.forms(self.problem, function):
            if len(form) > best[0]:
                break
            *parts, size = (getattr(part, function).ravel() for part in self._parts(form))
            size = size + abs(values.ravel()) + np.finfo(float).tiny ** 0.5
            for names, error in self._scalings(
                form, np.stack(parts) / size, values.ravel() / size, tolerance
            ):
                names = [*names, *(getattr(mistake, "name", mistake) for mistake in form)]
                # Among equals, only a clearly closer fit displaces an earlier one.
                if len(names) < best[0] or (len(names) == best[0] and 10 * error + 1e-14 < best[1]):
                    best = (len(names), error, names)
        return best[2]

    def _scalings(self, form: Form, parts: np.ndarray, target: np.ndarray, tolerance: float) -> list[tuple]:
        """The named multiples of the parts that reproduce the target, each with its error."""
        n, outputs = self.problem.X.shape[0], self.problem.model.likelihood.outputs
        lengths = np.linalg.norm(parts, axis=1, keepdims=True)
        unit = parts / (lengths + (lengths == 0))
        # If the best multiples do not fit, no named ones will. A sum's rounding is larger than a mean's.
        total = float(self._problem_under(form).sample_size)
        free = np.linalg.lstsq(unit.T, target)[0] @ unit
        if np.sqrt(np.mean((free - target) ** 2)) > tolerance * max(total, 1):
            return []
        errors = [
            (names, abs(factors @ parts - target), max(abs(factors[0]), 1))
            for names, factors in mistakes.scalings(total, n, outputs)
            if abs(factors @ parts[:, :64] - target[:64]).max() <= tolerance * max(total, 1)
        ]
        return [
            (names, error.max())
            for names, error, factor in errors
            if (error <= tolerance * (abs(target) + factor * (1 - abs(target)))).all()
        ]

    def _problem_under(self, form: Form) -> Problem:
        problem = self.problem
        if mistakes.NO_SAMPLE_WEIGHT in form:
            problem = problem.replace(weight=np.ones_like(problem.weight))
        return problem.replace(class_weight=None) if mistakes.NO_CLASS_WEIGHT in form else problem

    def _parts_under(self, form: Form) -> list[Derivatives]:
        """The parts as a function with these mistakes would compute them, and then the size of their sum."""
        task, probes = self.reference.task, self.reference.probes
        (d, m), outputs = (task.X.shape[1], len(probes.size)), task.model.likelihood.outputs
        written = np.arange(m)
        for layout in (mistake for mistake in form if isinstance(mistake, Layout)):
            order = layout.order(d, outputs, m)
            if layout.reads:
                probes = probes._replace(points=probes.points[:, np.argsort(order)])
            if layout.writes:
                written, probes = order, probes._replace(directions=probes.directions[..., np.argsort(order)])
        if mistakes.NO_PENALTY_WEIGHT in form:
            task = task.replace(l1_weight=np.ones((1, d)), l2_weight=np.ones((1, d)))

        def flat(columns: np.ndarray, intercept: np.ndarray) -> np.ndarray:
            return np.repeat(np.append(columns, intercept), outputs)[:m]

        none, zero = np.zeros(d), np.zeros(1)
        custom = (
            _ridge(np.zeros(m), probes)
            if task.model.penalty is None
            else self.reference.custom_penalty(probes)
        )
        parts = [
            Derivatives(*map(np.subtract, self._unpenalized(form, probes), custom, strict=True)),
            _ridge(flat(task.ridge(), zero), probes),
            _lasso(flat(task.lasso(), zero), probes),
            custom,
            _ridge(flat(none, task.l2), probes),
            _lasso(flat(none, task.l1), probes),
            self.reference.size,
        ]
        return [Derivatives(loss, first[..., written], second[..., written]) for loss, first, second in parts]

    def _unpenalized(self, form: Form, probes: Probes) -> Derivatives:
        with numerics(host=True):
            plain = self._problem_under(form).replace(standardize=False)
            task: Task = task_for(plain, np.array(0.0), np.array(0.0))[0].replace(
                model=self.reference.task.model
            )
        constant = 0.0
        if mistakes.NO_OFFSET in form and task.offset is not None:
            task = task.replace(offset=np.zeros(task.offset.shape))
        if mistakes.SIGNED_LABELS in form:
            task = task.replace(y=2 * task.y - 1)
        if mistakes.UNSIGNED_LABELS in form:
            # In log(1 + exp(-y z)), a row labelled 0 counts as log 2 whatever its logit.
            constant = np.log(2) * (task.weight * (1 - task.y)).sum()
            task = task.replace(weight=task.weight * task.y)
        loss, gradient, hessian = self.reference.reverse(task, probes)
        if mistakes.NO_VARIANCE in form or mistakes.NO_CROSS_BLOCKS in form:
            closed = [ClosedForm(task, point) for point in probes.points]
            hessian = self.reference.custom_penalty(probes).hessian + [
                [each.product(direction, mistakes.NO_VARIANCE not in form, False) for direction in along]
                for each, along in zip(closed, probes.directions, strict=True)
            ]
        return Derivatives(loss + constant, gradient, hessian)

    def _places(self, function: str, values: np.ndarray, tolerance: float) -> str:
        expected = getattr(self.reference.found, function)
        error = relative_error(values, expected, getattr(self.reference.size, function))
        hint = " (about the rounding of float32: if that is the cause, raise rtol)" * bool(
            error.max() < _LIKE_ROUNDING
        )
        if function == "loss":
            worst = error.argmax()
            found = f"is {values[worst]:.9g} where the objective is {expected[worst]:.9g}"
            return f"{found}, which no known mistake explains{hint}"
        # Along the coordinates, a Hessian's products are its columns.
        has_columns = function == "hessian" and error.shape[1] > 1
        error = error[:, 1:].max(0).T if has_columns else error.reshape(-1, error.shape[-1]).max(0)
        wrong = np.argwhere(error > min(tolerance, error.max() / 2))
        wrong = wrong[np.argsort(-error[tuple(wrong.T)], kind="stable")]
        names = self._coordinates(wrong[:_MOST_PLACES])
        unit = "coordinates" if function == "gradient" else "entries" if has_columns else "rows"
        listed = "; ".join(names) + ("; ..." if len(wrong) > _MOST_PLACES else "")
        found = f"differs in {len(wrong):,} of {error.size:,} {unit} ({listed})"
        return f"{found}, which no known mistake explains{hint}"

    def _coordinates(self, places: np.ndarray) -> list[str]:
        schema, (_, d) = self.problem.schema, self.problem.X.shape
        terms, outputs = [*feature_names(schema, d), "intercept"], schema.likelihood.outputs

        def name(index: int) -> str:
            term, output = divmod(index, outputs)
            return terms[term] + (f" for class {schema.labels.values[output]!r}" if outputs > 1 else "")

        return [f"{place.tolist()} {' by '.join(map(name, place))}" for place in places]


def _ridge(strength: Float[np.ndarray, " m"], probes: Probes) -> Derivatives:
    return Derivatives(
        probes.points**2 @ strength, 2 * strength * probes.points, 2 * strength * probes.directions
    )


def _lasso(strength: Float[np.ndarray, " m"], probes: Probes) -> Derivatives:
    return Derivatives(
        abs(probes.points) @ strength, strength * np.sign(probes.points), 0 * probes.directions
    )
