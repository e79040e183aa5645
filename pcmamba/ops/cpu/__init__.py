"""numba kernels, written on the explicit vectors of `lanes`."""

import numba  # noqa: F401  (importing this package tests that the back end can run)
