"""Find the points that float around a scan: fog, and the centres of its cameras."""

import numpy as np

from pcmamba.scans.sampling import lengths, nearest_in
from pcmamba.scans.survey import Survey

# Each is a multiple of the reach on the scan's surface.
SPARSE = 2.5  # a point this lonely must lie in a surface to stay
EMPTY = 12  # and one this lonely cannot
HOVERING = 1.7  # once there is fog, a point this much lonelier than its neighbours is some too
ROUGH = 0.06  # the share of a neighbourhood's variance that lies across its plane
FAR = 0.08  # of the scan's diagonal. Fog reaches this far out, and a sparse corner does not.


def fog(survey: Survey) -> np.ndarray:
    """A mask of the survey's points. Without points far from any surface, it marks none."""
    reach = survey.reach
    if reach.max() < SPARSE * np.partition(reach, len(reach) // 10)[len(reach) // 10]:
        return np.zeros(len(reach), bool)
    roughness = survey.spreads[:, 0]
    is_sheet = survey.spreads[:, 1] > 0.15
    flattest = is_sheet & (roughness <= np.quantile(roughness, 0.3))
    on_surface = np.median(reach[flattest] if flattest.mean() > 0.1 else reach)
    suspects = reach > SPARSE * on_surface
    if not suspects.any():
        return suspects

    hovering = (reach > HOVERING * survey.usual_reach) & (roughness > ROUGH / 3)
    flat = is_sheet & ~hovering
    flat[suspects] &= np.median(roughness[survey.neighbours[suspects]], axis=1) < ROUGH
    suspects &= ~flat | (reach > EMPTY * on_surface)
    if survey.is_mesh:  # faces join a thin part to the rest, however lonely its samples are
        patches = survey.patches[survey.sources]
        loose = np.bincount(patches)[patches] < len(survey) / 100
        suspects, hovering = suspects & loose, hovering & loose
    if not suspects.any():
        return suspects

    surface, floating = survey.points[~suspects], survey.points[suspects]
    nearest = nearest_in(surface, floating)[:, 0]
    far = min(FAR * lengths(np.ptp(surface, axis=0)), 2 * SPARSE * on_surface)
    beside = 2 * survey.usual_reach[~suspects][nearest]  # a sparse surface has gaps of its own
    if np.mean(lengths(floating - surface[nearest]) > np.maximum(far, beside)) < 0.3:
        return np.zeros_like(suspects)
    return suspects | hovering
