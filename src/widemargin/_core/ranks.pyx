"""The transform of a uniform `QuantileTransformer`, for all columns in one call."""

# A block has this many columns, so that their quantiles stay in the first-level cache, and this
# many rows, so that it stays in the second.
cdef enum:
    BLOCK_COLUMNS = 8
    BLOCK_ROWS = 512


cdef inline Py_ssize_t count_below(
    const double[:, :] quantiles, Py_ssize_t j, double x, bint or_equal
) noexcept nogil:
    """How many quantiles of column j are below x, by a binary search without branches."""
    cdef Py_ssize_t count = 0, left = quantiles.shape[0], half
    cdef double quantile
    while True:
        half = left // 2
        quantile = quantiles[count + half - (half > 0), j]
        if not half:
            return count + (quantile <= x if or_equal else quantile < x)
        count += half * (quantile <= x if or_equal else quantile < x)
        left -= half


cdef inline double rank_of(
    const double[:, :] quantiles, const double[::1] levels, Py_ssize_t j, double x
) noexcept nogil:
    if x <= quantiles[0, j]:
        return 0
    if x >= quantiles[quantiles.shape[0] - 1, j]:
        return 1
    # The bounds keep `above` within the array even if x is NaN or the quantiles are out of order.
    cdef Py_ssize_t above = min(max(count_below(quantiles, j, x, False), 1), quantiles.shape[0] - 1)
    cdef double low = quantiles[above - 1, j], high = quantiles[above, j]
    if x == high:
        return (levels[above] + levels[max(count_below(quantiles, j, x, True), 1) - 1]) / 2
    return levels[above - 1] + (x - low) / (high - low) * (levels[above] - levels[above - 1])


def replace_by_ranks(double[:, :] X, const double[:, :] quantiles, const double[::1] levels):
    """Replace each value by its level, interpolated among its column's quantiles.

    A value that equals several quantiles gets the middle of their levels, but 0 or 1 at either end.
    """
    cdef Py_ssize_t n_rows = X.shape[0], width = X.shape[1]
    cdef Py_ssize_t row_block, column_block, top, left, i, j
    if quantiles.shape[1] != width or not quantiles.shape[0] == levels.shape[0] > 1:
        raise ValueError("Expected two or more quantiles of each column, and their levels.")
    with nogil:
        for row_block in range(n_rows // BLOCK_ROWS + 1):
            for column_block in range(width // BLOCK_COLUMNS + 1):
                top, left = row_block * BLOCK_ROWS, column_block * BLOCK_COLUMNS
                for i in range(top, min(top + BLOCK_ROWS, n_rows)):
                    for j in range(left, min(left + BLOCK_COLUMNS, width)):
                        X[i, j] = rank_of(quantiles, levels, j, X[i, j])
