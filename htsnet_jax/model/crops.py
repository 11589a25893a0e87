"""The ten crops of an image: four corners and the centre, each also mirrored."""

CROPS = 10
VIEWS = CROPS // 2
"""The crops from this number on are the mirrored ones."""


def crop_layout(
    size: tuple[int, ...], multiple: int = 1
) -> tuple[tuple[int, int], list[tuple[int, int]]]:
    """The crops' size, 7/8 of each side, and their five top left corners with the centre's last."""
    height, width = (max(1, side * 7 // 8 // multiple) * multiple for side in size)
    down, right = size[0] - height, size[1] - width
    return (height, width), [(0, 0), (0, right), (down, 0), (down, right), (down // 2, right // 2)]
