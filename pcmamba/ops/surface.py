"""The surface around each place, in numbers that no turn of the cloud changes. No gradients."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pcmamba.ops.edges import gather
from pcmamba.ops.operation import Operation, require_shape

SQUARINGS = 3
FLOOR = 1e-4  # added to each spread, so that points on a line have a normal too
PAIR_FEATURES = 7


def fit_planes(offsets: Tensor, hint: Tensor) -> Tensor:
    """The plane through each patch: (batch, places, k, 3) offsets -> (batch, places, 8).

    That is the normal on the side of the unit vector `hint`; from 0 to 1, how clear that side is;
    the root of the share of the spread that lies across the plane; and the mean offset.
    """
    require_shape("offsets", offsets, None, None, None, 3)
    require_shape("hint", hint, *offsets.shape[:2], 3)
    return _PLANES(offsets.detach().float(), hint.detach().float())


def pair_features(places: Tensor, planes: Tensor, neighbours: Tensor) -> Tensor:
    """Point pair features (Drost et al., 2010) from the first places to their neighbours.

    Each edge gets its length over the cloud's mean one, and three angles: signed, as far as the
    normals' sides are clear, and unsigned. `planes` are from `fit_planes`.
    """
    require_shape("places", places, None, None, 3)
    require_shape("planes", planes, *places.shape[:2], 8)
    require_shape("neighbours", neighbours, len(places), None, None)
    if neighbours.shape[1] > places.shape[1]:
        raise ValueError(f"neighbours has more rows than the {places.shape[1]} places")
    return _PAIRS(places.detach().float(), planes.detach().float(), neighbours)


def _planes_definition(offsets: Tensor, hint: Tensor) -> Tensor:
    """The covariance's adjugate has the normal as its main axis, and squaring leaves little else.

    Unlike an eigenvector, the result changes smoothly where two spreads are alike.
    """
    middle = offsets.mean(2)
    centred = offsets - middle[:, :, None]
    spread = centred.mT @ centred / offsets.shape[2]
    spread = spread / (_trace(spread) + 1e-9) + FLOOR * torch.eye(3, device=offsets.device)
    adjugate = torch.linalg.cross(spread.roll(-1, 2), spread.roll(-2, 2))
    across = (spread[:, :, :1] @ adjugate[:, :, :1].mT / _trace(adjugate))[:, :, 0]
    projector = adjugate / _trace(adjugate)
    for _ in range(SQUARINGS):
        projector = projector @ projector
        projector = projector / _trace(projector)
    along = (projector @ hint[..., None])[..., 0]
    clear = (4 * along.norm(dim=2, keepdim=True)).clamp(max=1)
    return torch.cat((F.normalize(along, dim=2), clear, across.clamp(min=0).sqrt(), middle), 2)


def _trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=2, dim2=3).sum(2)[..., None, None]


def _pairs_definition(places: Tensor, planes: Tensor, neighbours: Tensor) -> Tensor:
    queries = neighbours.shape[1]
    edges = gather(places, neighbours) - places[:, :queries, None]
    own, other = planes[:, :queries, None], gather(planes, neighbours)
    length = edges.norm(dim=3) + 1e-6
    rise = 2 * (own[..., :3] * edges).sum(3) / length
    fall = 2 * (other[..., :3] * edges).sum(3) / length
    bend = (own[..., :3] * other[..., :3]).sum(3)
    signed = rise * own[..., 3], fall * other[..., 3], bend * own[..., 3] * other[..., 3]
    relative = length / length.mean((1, 2), keepdim=True)
    return torch.stack((relative, *signed, rise.abs(), fall.abs(), bend.abs()), 3)


_PLANES = Operation(
    "fit_planes",
    "Tensor offsets, Tensor hint",
    _planes_definition,
    lambda offsets, hint: [offsets.new_empty(*offsets.shape[:2], 8)],
    ("numba", "triton"),
    differentiable=False,
)
_PAIRS = Operation(
    "pair_features",
    "Tensor places, Tensor planes, Tensor neighbours",
    _pairs_definition,
    lambda places, planes, neighbours: [places.new_empty(*neighbours.shape, PAIR_FEATURES)],
    ("numba", "triton"),
    differentiable=False,
)
