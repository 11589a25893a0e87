"""Brightens a fixed camera's dim frames, and takes its own shake and flicker out of them.

Each frame is compared with the one before at a few hundred points. A robust fit, which ignores what
moves, gives the shift, the roll, the gain and the brightness. They are undone, and the correction
then fades, so a lasting change comes through as a slow one. Calm, bright frames pass unchanged.
Lamps that flicker make bands with a rolling shutter, and those get a gain for each row.
"""

import math

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from scipy import ndimage

Grey = UInt8[np.ndarray, "height width"]
Pose = Float[np.ndarray, " 5"]
"""Shift down, shift right, roll (as a shift at the corners), log gain, and change of mid-grey."""

_SCALE = 2
"""The fit runs on frames that are scaled down by this."""
_POINTS, _STRONGEST, _MIN_POINTS = 600, 0.7, 24
_SETTLE_S = 3.0
"""The time constant with which a correction fades."""
_POINTS_S = 10.0
"""The points of the quick test for change are chosen again after this long."""
_ITERATIONS = 8
_OUTLIER = 4.0
"""A point counts for nothing if its residual is this many times the median one."""
_MAX_RESIDUAL = 0.25
"""The fit has failed if its median residual is as large as a shift of this many pixels leaves."""
_WORTHWHILE = 1.4
"""A shift or a change of light is real if the median residual is this factor larger without it."""
_MAX_SHIFT, _MAX_LOG_GAIN = 0.1, 0.5
"""A larger change is a new view, or a light being switched. The shift is a share of the height."""
_GEOMETRY = np.array([True, True, True, False, False])
_NEGLIGIBLE = np.array([0.02, 0.02, 0.03, 0.005, 0.4])
_QUIET = 2
"""A frame needs no fit if most points have changed by at most this many grey levels."""
_MID_GREY = 128
_MAX_BRIGHTENING = 4.0
_BAND_COLUMNS, _BANDS_WORTHWHILE = 48, 1.6


class Stabiliser:
    """Call it with a video's frames in order."""

    def __init__(self) -> None:
        self._error, self._bands = np.zeros(5), np.zeros(1)
        self._last: tuple[Grey, float] | None = None
        self._points, self._points_s = np.zeros(0, int), -np.inf

    def __call__(self, frame: Grey, time_s: float) -> Grey:
        frame = _brightened(frame)
        if time_s - self._points_s >= _POINTS_S:
            self._points, self._points_s = _Reference(frame).index, time_s
        if self._last:
            (step, bands), error = self._step(self._last[0], frame), self._error.copy()
            fade = np.exp((self._last[1] - time_s) / _SETTLE_S)
            error[4] *= np.exp(step[3])
            self._error, self._bands = (error + step) * fade, (self._bands + bands) * fade
        self._last = frame, time_s
        if abs(self._bands).max() > _NEGLIGIBLE[3]:
            frame = np.rint(frame / np.exp(self._bands)[:, None]).clip(0, 255).astype(np.uint8)
        return _corrected(frame, self._error)

    def _step(self, last: Grey, frame: Grey) -> tuple[Pose, Float[np.ndarray, " #height"]]:
        """The change of pose, and of each row's log gain."""
        none = np.zeros(5), np.zeros(1)
        change = abs(frame.take(self._points).astype(np.int16) - last.take(self._points))
        if len(change) < _MIN_POINTS or 2 * np.count_nonzero(change > _QUIET) < len(change):
            return none
        if (bands := _bands(last, frame)) is not None:
            return np.zeros(5), bands
        reference, small = _Reference(last), _smoothed(frame)
        pose, misfit = reference.fit(small, np.zeros(5))
        if misfit > _MAX_RESIDUAL:
            pose, misfit = reference.fit(small, reference.rough_pose(small))
        large = abs(pose[:3]).max() > _MAX_SHIFT * len(small) or abs(pose[3]) > _MAX_LOG_GAIN
        if large or misfit > _MAX_RESIDUAL:
            return none
        moved, lit = (
            reference.residuals(small, pose * kept)[1] > _WORTHWHILE * misfit
            for kept in (~_GEOMETRY, _GEOMETRY)
        )
        return pose * np.where(_GEOMETRY, moved, lit), np.zeros(1)


class _Reference:
    """A frame's values and gradients at its strongest edges, spread over the whole frame."""

    def __init__(self, frame: Grey) -> None:
        self._small = small = _smoothed(frame)
        down, right = np.gradient(small)
        ys, xs = _strongest_points(down**2 + right**2)
        self.index = ys * _SCALE * frame.shape[1] + xs * _SCALE
        self._points, self._values = np.stack([ys, xs]).astype(float), small[ys, xs] - _MID_GREY
        gradient = np.stack([down[ys, xs], right[ys, xs]])
        centre = (np.array(small.shape)[:, None] - 1) / 2
        self._roll = (self._points - centre)[::-1] * [[1], [-1]] / np.linalg.norm(centre)
        roll = (gradient * self._roll).sum(axis=0)
        # Dividing by the gradient gives a residual in pixels, and every point a similar say.
        self._unit = np.hypot(*gradient) + 2
        self._slopes = np.vstack([-gradient, -roll, self._values, np.ones_like(roll)]) / self._unit

    def residuals(
        self, small: Float[np.ndarray, "h w"], pose: Pose
    ) -> tuple[Float[np.ndarray, " points"], float]:
        """What the pose leaves unexplained at each point, and the median size of that."""
        at = self._points + pose[:2, None] + pose[2] * self._roll
        found = ndimage.map_coordinates(small, at, order=1, mode="nearest")
        residual = ((found - _MID_GREY - pose[4]) / np.exp(pose[3]) - self._values) / self._unit
        return residual, float(np.sort(abs(residual))[len(residual) // 2])

    def fit(self, small: Float[np.ndarray, "h w"], pose: Pose) -> tuple[Pose, float]:
        """Takes Gauss-Newton steps with Tukey's weights. Also gives the median residual."""
        residual, misfit = self.residuals(small, pose)
        for _ in range(_ITERATIONS):
            weights = (1 - (residual / (_OUTLIER * misfit + 0.02)) ** 2).clip(0) ** 2
            slopes = self._slopes * weights
            step = np.linalg.solve(slopes @ self._slopes.T + 1e-2 * np.eye(5), slopes @ residual)
            step[3:] = np.log1p(step[3].clip(-0.5, 1)), step[4] * np.exp(pose[3])
            residual, misfit = self.residuals(small, pose := pose + step)
            if (abs(step) < 2 * _NEGLIGIBLE).all():
                break
        return pose, misfit

    def rough_pose(self, small: Float[np.ndarray, "h w"]) -> Pose:
        """The shift in whole pixels, by phase correlation."""
        product = np.fft.rfft2(small) * np.fft.rfft2(self._small).conj()
        match = np.fft.irfft2(product / (abs(product) + 1e-3) ** 0.75, small.shape)
        peak, size = np.array(np.unravel_index(match.argmax(), small.shape)), np.array(small.shape)
        return np.array([*((peak + size // 2) % size - size // 2), 0, 0, 0], float)


def _bands(last: Grey, frame: Grey) -> Float[np.ndarray, " height"] | None:
    """The change in each row's log gain, if that explains far more than one gain for all."""
    step = math.ceil(frame.shape[1] / _BAND_COLUMNS)
    before, after = (x[:, ::step] + np.float32(2) for x in (last, frame))
    ratio = np.log(after / before)
    rows = ndimage.gaussian_filter1d(np.median(ratio, axis=1), 1.0, mode="nearest")
    banded, flat = (np.median(abs(ratio - gain)) for gain in (rows[:, None], np.median(rows)))
    real = flat > _BANDS_WORTHWHILE * banded + _NEGLIGIBLE[3] and abs(rows).max() < _MAX_LOG_GAIN
    return rows if real else None


def _brightened(frame: Grey) -> Grey:
    """Raises the mean plus one deviation to mid-grey. Optical flow fades where contrast is low."""
    x = frame[::3, ::3].astype(np.float32).ravel()
    mean = x.sum() / len(x)
    if (level := mean + max(0.0, x @ x / len(x) - mean**2) ** 0.5) >= _MID_GREY:
        return frame
    return _relit(frame, np.arange(256) * min(_MAX_BRIGHTENING, _MID_GREY / (level + 1e-3)))


def _relit(frame: Grey, levels: Float[np.ndarray, " 256"]) -> Grey:
    return np.rint(levels).clip(0, 255).astype(np.uint8).take(frame)


def _smoothed(frame: Grey) -> Float[np.ndarray, "h w"]:
    x = np.asarray(Image.fromarray(frame).reduce(_SCALE), np.float32)
    x[1:-1] = (x[:-2] + x[2:] + 2 * x[1:-1]) / 4
    x[:, 1:-1] = (x[:, :-2] + x[:, 2:] + 2 * x[:, 1:-1]) / 4
    return x


def _strongest_points(strength: Float[np.ndarray, "h w"]) -> tuple[np.ndarray, np.ndarray]:
    """The strongest point in each square of a grid, leaving out the flattest squares."""
    side, margin = max(2, round((strength.size / _POINTS) ** 0.5)), 3
    rows, columns = (max(0, length - 2 * margin) // side for length in strength.shape)
    inner = strength[margin : margin + rows * side, margin : margin + columns * side]
    squares = inner.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(-1, side * side)
    kept = np.argsort(-squares.max(axis=1), kind="stable")[: int(_STRONGEST * len(squares))]
    (row, column), (y, x) = divmod(kept, columns), divmod(squares[kept].argmax(axis=1), side)
    return margin + row * side + y, margin + column * side + x


def _corrected(frame: Grey, error: Pose) -> Grey:
    if (needed := abs(error) > _NEGLIGIBLE)[:3].any():
        (down, right, roll), (height, width) = _SCALE * error[:3], frame.shape
        turn, pad = 2 * roll / np.hypot(height, width), int(abs(error[:3]).sum() * _SCALE) + 3
        across, along = pad + right + turn * height / 2, pad + down - turn * width / 2
        image = Image.fromarray(np.pad(frame, pad, "edge")).transform(
            (width, height),
            Image.Transform.AFFINE,
            (1, -turn, across, turn, 1, along),
            Image.Resampling.BICUBIC,
        )
        frame = np.asarray(image)
    if needed[3:].any():
        levels = (np.arange(256) - _MID_GREY - error[4]) / np.exp(error[3]) + _MID_GREY
        frame = _relit(frame, levels)
    return frame
