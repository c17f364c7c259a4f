"""How far a measured share may lie from the true one."""

Z_95 = 1.959963984540054  # the standard deviations to each side of a 95% interval


def wilson(share: float, n: int, z: float = Z_95) -> tuple[float, float]:
    """The Wilson interval, by default of 95%. Tasks are the unit: more samples of a task do not narrow it.

    Written out because SciPy's takes only whole counts, and a mean over samples is not one.
    """
    z_squared = z**2
    centre = share + z_squared / (2 * n)
    spread = (z_squared * (share * (1 - share) / n + z_squared / (4 * n * n))) ** 0.5
    scale = 1 + z_squared / n
    low = (centre - spread) / scale
    high = (centre + spread) / scale
    return max(0.0, min(share, low)), min(1.0, max(share, high))
