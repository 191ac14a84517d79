"""The set of rewards as a polytope: its inequalities, and its vertices from its furthest point in any direction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pomdp_inverse.errors import LimitError, check_array
from pomdp_inverse.inverse.compiling import rows_and_bounds
from pomdp_inverse.inverse.describe import describe_bound, describe_constraint
from pomdp_inverse.inverse.solve.restricted import RestrictedProgram
from pomdp_inverse.inverse.stages import Stage
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.report import Report, Reported, Table

Furthest = Callable[[Floats], Floats]
THIN = 1e-6  # of the axes' own ranges: a set that is thinner in some direction has no extent in it
_FIXED = 1e-7  # of a coordinate's size: a narrower range is one number
_ON_A_FACE = 1e-8  # of the set's extent
_MOST_FACES = 2_000


@dataclass(frozen=True, eq=False, repr=False)
class FeasibleSet(Reported):
    """The points x with A x <= b. It unpacks as `A, b`.

    Attributes:
        A: A row for each side of each constraint and bound, and a column for each variable, by their Pyomo names.
            The rewards come first, in the order of `model.reward`. An equality is two rows.
        b: The right-hand sides, by the same names.
        descriptions: Each row in words.
        integer: The columns that must be whole numbers too.
        is_complete: Whether every rival has its row. If not, this set contains the true one.
    """

    A: pd.DataFrame
    b: "pd.Series[float]"
    descriptions: "pd.Series[str]"
    integer: tuple[str, ...]
    is_complete: bool

    def __iter__(self) -> Iterator["pd.DataFrame | pd.Series[float]"]:
        return iter((self.A, self.b))

    def __repr__(self) -> str:
        extent = "" if self.is_complete else "; an outer approximation, with only the rivals generated so far"
        return f"<FeasibleSet: A x <= b with {len(self.A):,} rows and {len(self.A.columns):,} columns{extent}>"

    def report(self) -> Report:
        """The inequalities as one table."""
        return Report(
            repr(self), [Table("inequalities", "", self.A.assign(**{"<= b": self.b}).reset_index(), shown=20)]
        )


def find_feasible_set(restricted: RestrictedProgram, capped: Sequence[Stage]) -> FeasibleSet:
    """`capped` has the stage behind each row that holds a loss near its best."""
    program, matrix = restricted.program, restricted.matrix
    rows, n_columns = matrix.rows, len(matrix.variables)
    check_array("The feasible set", (2 * (len(rows) + n_columns), n_columns), "Use fewer ages, beliefs or rivals.")
    normals, lower, upper = rows_and_bounds(matrix)
    sides = np.stack([-normals, normals], axis=1)  # [row or column, lower or upper, column]
    limits = np.stack([-lower, upper], axis=1)
    has_limit = np.isfinite(limits)
    # An objective's helper variable that can only make rows harder to meet is left out, as if it were 0.
    only_tightens = (sides[: len(rows)][has_limit[: len(rows)]] >= 0).all(axis=0) & (matrix.lower == 0)
    is_unused = ~normals[: len(rows)].any(axis=0)
    is_helper = np.array([program.stages.stage_of(variable) is not None for variable in matrix.variables])
    kept = ~(is_helper & (only_tightens | is_unused))
    has_limit[len(rows) :] &= kept[:, None]
    caps = iter(capped)
    names, descriptions = [], []
    for index, is_upper in np.argwhere(has_limit).tolist():
        side = "upper" if is_upper else "lower"
        if index >= len(rows):
            member = describe_bound(program, matrix.variables[index - len(rows)], side)
            name, words = member.name, member.description
        elif matrix.constraints[index] is None:
            stage = next(caps)
            name, words = f"{stage.block.name}.leeway", f"{stage.objective.name} stays near its best"
        else:
            member = describe_constraint(program, matrix.constraints[index])
            name, words = f"{member.name}.{side}" if has_limit[index].all() else member.name, member.description
        names.append(name)
        descriptions.append(words)
    labels = pd.Index(names, name="row")
    columns = np.array([variable.name for variable in matrix.variables])
    return FeasibleSet(
        pd.DataFrame(sides[has_limit][:, kept] + 0.0, labels, pd.Index(columns[kept].tolist(), name="variable")),
        pd.Series(limits[has_limit] + 0.0, labels, name="b"),
        pd.Series(descriptions, labels, name="description"),
        tuple(columns[kept & matrix.integer].tolist()),
        program.rival_rows.is_complete,
    )


class Flat(NamedTuple):
    """The set is {origin + u @ basis}, for u in a full-dimensional polytope that is about as wide as it is long."""

    origin: Floats  # a point inside
    basis: Floats  # [dimension, axis]
    widths: Floats  # each axis's range, or 0 where it is one number
    extremes: Floats  # [point, axis]: some points of the set, which span it and reach each axis's two ends


def find_flat(furthest: Furthest, n_axes: int) -> Flat:
    points = [furthest(side * axis) for axis in np.eye(n_axes) for side in (-1, 1)]
    widths, sizes = np.ptp(points, axis=0), np.abs(points).max(axis=0)
    widths = np.where(widths > _FIXED * sizes, widths, 0.0)
    moving, basis = widths > 0, []
    settled = np.zeros((0, moving.sum()))  # orthonormal directions, in units of the widths
    while len(settled) < moving.sum():
        direction = np.zeros(n_axes)
        direction[moving] = normal = np.linalg.svd(settled)[2][len(settled)]
        direction[moving] /= widths[moving]
        low, high = furthest(-direction), furthest(direction)
        if (high - low) @ direction > THIN:
            points += [low, high]
            basis.append((high - low) * moving)
            normal = basis[-1][moving] / widths[moving]
        settled = np.linalg.qr(np.vstack([settled, normal]).T)[0].T
    return Flat(np.mean(points, axis=0), np.reshape(basis, (-1, n_axes)), widths, np.array(points))


def find_vertices(flat: Flat, furthest: Furthest) -> Floats:
    """[vertex, axis]. Each face of the hull so far is pushed outwards by one solve, until none moves."""
    scale = np.divide(1, flat.widths, out=np.zeros(len(flat.widths)), where=flat.widths > 0)
    to_coordinates, points = scale[:, None] * np.linalg.pinv(flat.basis * scale), flat.extremes
    if len(flat.basis) < 2:
        along = points @ to_coordinates
        return points[[along.argmin(), along.argmax()]] if len(flat.basis) else points[:1]
    from scipy.spatial import ConvexHull  # slow to import

    pushed = set[bytes]()
    while True:
        hull = ConvexHull((points - flat.origin) @ to_coordinates, qhull_options=f"C-{_ON_A_FACE / 10}")
        points, faces = points[hull.vertices], {face.round(9).tobytes(): face for face in hull.equations}
        if faces.keys() <= pushed:
            return np.asarray(points)
        if len(pushed | faces.keys()) > _MOST_FACES:
            raise LimitError(f"The set of rewards has over {_MOST_FACES:,} faces. Sample it, as in `samples=1000`.")
        for *normal, offset in (face for key, face in faces.items() if key not in pushed):
            point = furthest(direction := to_coordinates @ normal)
            if (point - flat.origin) @ direction + offset > _ON_A_FACE:
                points = np.vstack([points, point])
        pushed |= faces.keys()
