"""The shape of the set of rewards that explain a policy: the flat that it spans, and its vertices."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pomdp_inverse import activity
from pomdp_inverse.errors import InputError, LimitError
from pomdp_inverse.inverse.diagnostics.ranges import ExplainingSet, NothingExplains
from pomdp_inverse.inverse.objectives import MinRegret, ObjectiveLike
from pomdp_inverse.inverse.program import InverseProgram
from pomdp_inverse.inverse.result import Result
from pomdp_inverse.process.arrays import Floats
from pomdp_inverse.solvers.matrix import Cost

MAX_UNKNOWNS = 100
FLAT = 1e-6  # of the rewards' own ranges: a set that is thinner in some direction has no extent in it
_FIXED = 1e-7  # of a reward's size: a narrower range is one number
_ON_A_FACE = 1e-8  # of the set's extent
_MOST_FACES = 2_000


@dataclass(frozen=True, eq=False)
class Shape:
    """The set is {origin + u @ basis}, for u in a full-dimensional polytope that is about as wide as it is long."""

    explaining: ExplainingSet
    result: Result  # of the solve that defined the set
    origin: Floats  # [unknown]: a point inside
    basis: Floats  # [dimension, unknown]
    widths: Floats  # [unknown]: each one's range, or 0 where it is one number
    extremes: Floats  # [point, unknown]: some points of the set, which span it and reach each unknown's two ends

    @property
    def dimension(self) -> int:
        return len(self.basis)

    def rewards(self, coordinates: Floats) -> Floats:
        return np.asarray(self.origin + coordinates @ self.basis)

    @property
    def to_coordinates(self) -> Floats:
        """[unknown, dimension]: takes a difference of rewards to one of coordinates."""
        scale = np.divide(1, self.widths, out=np.zeros(len(self.widths)), where=self.widths > 0)
        return np.asarray(scale[:, None] * np.linalg.pinv(self.basis * scale))


def find_shape(program: InverseProgram, objective: ObjectiveLike, solve: dict[str, object]) -> Shape:
    """Solve the program, and measure the set that its ranges cover."""
    if len(program.unknowns) > MAX_UNKNOWNS:
        raise LimitError(
            f"{len(program.unknowns):,} unknowns are past the limit of {MAX_UNKNOWNS}. Use fewer ages or terms."
        )
    if program.parameter_names:
        raise InputError("This is for unknown rewards alone. Give the parameters values.")
    if solve.get("combine", "joint") != "joint":
        raise InputError("An average of separate answers is one point, and no set of rewards. Solve jointly.")
    result = program.solve(objective, **{**solve, "ranges": "none"})  # type: ignore[arg-type]
    if result.status != "optimal":
        advice = f' Allow some regret, as with `objective="{MinRegret.name}"`.' * (result.status == "infeasible")
        raise NothingExplains(f"The program is {result.status}. {result.message}{advice}")
    explaining = program._measure(lambda found: found, "highs")
    if not (explaining.is_polyhedral and explaining.restricted.matrix.is_linear):
        raise InputError("With integer variables, or a nonlinear constraint or loss, the rewards form no polytope.")
    if any(stage.objective.relaxes_rows for stage in program.stages):
        raise InputError(
            f'An objective that relaxes each rival apart is not supported here. Use `objective="{MinRegret.name}"`.'
        )

    axes = np.eye(len(program.unknowns))
    points = [furthest(explaining, side * axis) for axis in axes for side in (-1, 1)]
    widths, sizes = np.ptp(points, axis=0), np.abs(points).max(axis=0)
    widths = np.where(widths > _FIXED * sizes, widths, 0.0)
    moving, basis = widths > 0, []
    settled = np.zeros((0, moving.sum()))  # orthonormal directions, in units of the widths
    while len(settled) < moving.sum():
        direction = np.zeros(len(widths))
        direction[moving] = normal = np.linalg.svd(settled)[2][len(settled)]
        direction[moving] /= widths[moving]
        low, high = furthest(explaining, -direction), furthest(explaining, direction)
        if (high - low) @ direction > FLAT:
            points += [low, high]
            basis.append((high - low) * moving)
            normal = basis[-1][moving] / widths[moving]
        settled = np.linalg.qr(np.vstack([settled, normal]).T)[0].T
    return Shape(
        explaining, result, np.mean(points, axis=0), np.reshape(basis, (-1, len(widths))), widths, np.array(points)
    )


def furthest(explaining: ExplainingSet, direction: Floats) -> Floats:
    """The rewards that go furthest in a direction. They have passed the forward check."""
    activity.report("Measuring the set of rewards")
    restricted = explaining.restricted
    linear = np.zeros(len(restricted.matrix.variables))
    linear[restricted.reward_columns] = direction / np.abs(direction).max()
    answer = explaining.optimise(Cost(linear, maximize=True))
    if answer.status == "unbounded":
        raise InputError("The set of rewards has no end, so it has no shares. Give every unknown finite bounds.")
    if answer.status != "optimal" or answer.x is None:
        raise NothingExplains(
            f"The set of rewards could not be measured: a solve was {answer.status}. {answer.message}"
        )
    return answer.x[restricted.reward_columns]


def find_vertices(shape: Shape) -> Floats:
    """[vertex, dimension]. Each face of the hull so far is pushed outwards by one solve, until none moves."""
    to_coordinates = shape.to_coordinates
    points, faces = (shape.extremes - shape.origin) @ to_coordinates, set[bytes]()
    while shape.dimension > 1:
        points = corners(points)
        new = [face for face in _faces(points) if face.round(9).tobytes() not in faces]
        if not new:
            break
        if len(faces) + len(new) > _MOST_FACES:
            raise LimitError(f"The set of rewards has over {_MOST_FACES:,} faces. Sample it, as in `samples=1000`.")
        for face in new:
            point = (furthest(shape.explaining, to_coordinates @ face[:-1]) - shape.origin) @ to_coordinates
            points = np.vstack([points, point]) if point @ face[:-1] + face[-1] > _ON_A_FACE else points
            faces.add(face.round(9).tobytes())
    return corners(points) if shape.dimension else points[:1]


def _faces(points: Floats) -> Iterable[Floats]:
    """Each as (outward normal, offset)."""
    from scipy.spatial import ConvexHull

    return {face.round(9).tobytes(): face for face in ConvexHull(points).equations}.values()


def corners(points: Floats) -> Floats:
    """The vertices of the points' hull, or none if it has no volume."""
    from scipy.spatial import ConvexHull, QhullError

    if len(points) <= points.shape[1] or (points.shape[1] == 1 and not np.ptp(points)):
        return points[:0]
    if points.shape[1] == 1:
        return points[[points.argmin(), points.argmax()]]
    try:
        return np.asarray(points[ConvexHull(points).vertices])
    except QhullError:
        return points[:0]


def volume(vertices: Floats) -> float:
    from scipy.spatial import ConvexHull

    if vertices.shape[1] < 2:
        return float(np.ptp(vertices)) if vertices.shape[1] else 1.0
    return float(ConvexHull(vertices, qhull_options="QJ" if len(corners(vertices)) == 0 else None).volume)


def split(vertices: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """Points whose hulls are the parts of a polytope below and above 0 of an affine function with these `heights`."""
    below, above = heights < 0, heights > 0
    shares = (heights[below, None] / (heights[below, None] - heights[above]))[..., None]
    crossings = (vertices[below, None] * (1 - shares) + vertices[above] * shares).reshape(-1, vertices.shape[1])
    return np.vstack([vertices[~above], crossings]), np.vstack([vertices[~below], crossings])
