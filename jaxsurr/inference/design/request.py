"""Turns an iteration's measurements into a request for points."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.reports import DesignRequest, RegionDiagnostics, SearchStatus


def make_design_request(
    diagnostics: Sequence[RegionDiagnostics],
    search: SearchStatus,
    missing_replicate_count: int,
    unverified_points: Mapping[int, np.ndarray],
) -> DesignRequest:
    ratios = [max(each.error_ratio, each.boundary_error_ratio) for each in diagnostics]
    priorities = np.clip(ratios, 0.5, 2 * constants.MAX_SEARCH_ERROR_RATIO)
    priorities = np.where([each.needs_points for each in diagnostics], priorities, 0.0)
    priorities[list(unverified_points)] = 1.0
    is_due = search.is_due and not unverified_points
    return DesignRequest(
        priorities,
        dict(unverified_points),
        needs_replicate=missing_replicate_count > 0,
        search_points=search.points if is_due else search.points[:0],
        space_filling_count=max(search.required_count - search.completed_count, 0) * is_due,
    )
