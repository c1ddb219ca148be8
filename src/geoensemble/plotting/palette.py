"""Class colours, shared by plots and by the palettes stored in maps."""

import colorsys

# Okabe and Ito's colours, then Paul Tol's muted ones: both stay apart for colour-blind readers.
_SAFE = (
    "E69F00 009E73 F0E442 CC79A7 0072B2 D55E00 56B4E9 000000 "
    "882255 BBBBBB 332288 999933 44AA99 AA4499 117733 DDCC77"
)
_GOLDEN_TURN = 0.381966


def class_colours(count: int) -> list[tuple[int, int, int]]:
    """Red, green and blue from 0 to 255. Past the safe ones, neighbours differ in lightness."""
    colours = [tuple(bytes.fromhex(code)) for code in _SAFE.split()]
    for step in range(count - len(colours)):
        shares = colorsys.hls_to_rgb(step * _GOLDEN_TURN % 1, (0.3, 0.8, 0.55)[step % 3], 0.6)
        colours.append(tuple(round(255 * share) for share in shares))
    return [(red, green, blue) for red, green, blue in colours[:count]]
