"""Make a daylight photograph look as another camera would show it: by day, at night, infrared or thermal."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

# Most crops stay daylight, which is what most cameras see and what the other looks would wear away.
NIGHT_SHARE, INFRARED_SHARE, THERMAL_SHARE = 0.07, 0.08, 0.02
ROAD_NIGHT_SHARE = 0.18  # of crops with a vehicle, which at night is known mostly by its lamps
DARK_LEVEL = 60  # a crop that is darker on average is a night already
HAZE_SHARE = 0.5  # of nights. A camera turns its gain up, and glare on its glass then washes the black out
POOR_DAYLIGHT_SHARE = 0.25  # of daylight crops. Photographers' cameras are far better than those on poles
# As RGB gains: sodium, halogen, white, cold LED and mercury.
STREET_LIGHTS = np.array([[1, 0.72, 0.38], [1, 0.9, 0.7], [1, 1, 1], [0.8, 0.95, 1], [0.85, 1, 0.85]])
HEADLIGHT, TAIL_LIGHT = np.array([1, 0.97, 0.9]), np.array([1, 0.22, 0.14])


def change_camera(rng: Generator, rgb: Pixels, vehicles_xyxy: NDArray[np.float32]) -> Pixels:
    """`rgb` through a random camera. At night, the vehicles get their lamps."""
    if _is_grey(rgb):  # already thermal or infrared: some such cameras show hot as black
        rgb = 255 - rgb if rng.random() < 0.08 else rgb
        return _degrade(rng, _recolour(rng, rgb, 0), 0.1)
    night_share = ROAD_NIGHT_SHARE if len(vehicles_xyxy) else NIGHT_SHARE
    draw = rng.random()
    if draw < night_share and rgb[::8, ::8].mean() > DARK_LEVEL:
        return _degrade(rng, _make_night(rng, rgb, vehicles_xyxy), 0.6)
    if draw < night_share + INFRARED_SHARE:
        return _degrade(rng, _make_infrared(rng, rgb), 0.5)
    if draw < night_share + INFRARED_SHARE + THERMAL_SHARE:
        return _degrade(rng, _recolour(rng, 255 - rgb, 0), 0.5)
    if rng.random() < POOR_DAYLIGHT_SHARE:
        return _degrade(rng, _cast_colour(rng, rgb), 0.55)
    return vary_daylight(rng, rgb)


def vary_daylight(rng: Generator, rgb: Pixels) -> Pixels:
    """Small changes only, so that classes can differ by colour."""
    return _degrade(rng, _recolour(rng, rgb, rng.uniform(0.6, 1.4)), 0.12)


def _is_grey(rgb: Pixels) -> bool:
    return bool(np.ptp(rgb[::8, ::8], axis=2).mean() < 2)


def _recolour(rng: Generator, rgb: Pixels, saturation: float) -> Pixels:
    """Change the saturation, white balance, exposure, contrast and sharpness."""
    balance = rng.uniform(0.93, 1.07, (3, 1)) if saturation else 1
    mix = (saturation * np.eye(3) + (1 - saturation) / 3) * balance * rng.uniform(0.7, 1.25)
    changed = cv2.transform(rgb, np.column_stack([mix, np.full(3, rng.uniform(-18, 18))]))
    if rng.random() < 0.3:
        sharpen = rng.uniform(-0.7, 1.0)
        changed = cv2.addWeighted(changed, 1 + sharpen, cv2.blur(changed, (3, 3)), -sharpen, 0)
    return np.asarray(changed, np.uint8)


def _cast_colour(rng: Generator, rgb: Pixels) -> Pixels:
    """A wrong white balance, faded or garish colours, and the veil of mist or dirty glass."""
    saturation, contrast = rng.uniform(0.3, 1.4), rng.uniform(0.5, 1.15)
    gains = np.exp(rng.uniform(-0.22, 0.22, (3, 1)))
    mix = (saturation * np.eye(3) + (1 - saturation) / 3) * gains * contrast
    veil = (1 - contrast) * rng.uniform(40, 230) * gains
    return np.asarray(cv2.transform(rgb, np.hstack([mix, veil])), np.uint8)


def _light_unevenly(
    rng: Generator, rgb: NDArray[np.uint8 | np.float32], least: float, most: float
) -> NDArray[np.float32]:
    """Pools of light and shadow, as lamps cast them."""
    light = rng.uniform(least, most, (3, 3)).astype(np.float32)
    return np.asarray(rgb * cv2.resize(light, rgb.shape[1::-1])[..., None], np.float32)


def _make_infrared(rng: Generator, rgb: Pixels) -> Pixels:
    """Grey, and lit by the camera's own lamp. A colour says little of how bright a thing is in infrared."""
    mix = rng.dirichlet([1, 2, 0.6])
    grey = np.asarray(cv2.transform(rgb, np.tile(mix, (3, 1))), np.uint8)
    return np.asarray(cv2.convertScaleAbs(_light_unevenly(rng, grey, 0.35, 1.4)), np.uint8)


def _make_night(rng: Generator, rgb: Pixels, vehicles_xyxy: NDArray[np.float32]) -> Pixels:
    curve = (255 * np.linspace(0, 1, 256) ** rng.uniform(1.0, 1.9)).astype(np.uint8)
    saturation = rng.uniform(0.2, 0.9)
    mix = (saturation * np.eye(3) + (1 - saturation) / 3) * rng.choice(STREET_LIGHTS)[:, None]
    dim = np.asarray(cv2.transform(cv2.LUT(rgb, curve), mix), np.uint8)
    exposure = rng.uniform(0.35, 1.0)
    night = _light_unevenly(rng, dim, 0.4 * exposure, 1.2 * exposure) + np.float32(rng.uniform(0, 22))
    if rng.random() < HAZE_SHARE:
        veil = np.broadcast_to(np.float32(rng.uniform(40, 100) * rng.choice(STREET_LIGHTS) ** 0.5), rgb.shape)
        night += _light_unevenly(rng, veil, 0.6, 1.2)
    for box in vehicles_xyxy:
        if rng.random() < 0.5:  # the others are parked
            _light_vehicle(rng, night, box)
    for _ in range(rng.poisson(night.size / 80_000)):  # so that a lone lamp is not taken for a vehicle
        x, y = rng.random(2) * night.shape[1::-1]
        _add_lamp(night, x, y, rng.uniform(1, 5), rng.choice(STREET_LIGHTS))
    if rng.random() < 0.2:  # many cameras drop colour in the dark
        night = np.asarray(cv2.transform(night, np.full((3, 3), 1 / 3)), np.float32)
    return np.asarray(cv2.convertScaleAbs(night), np.uint8)


def _light_vehicle(rng: Generator, night: NDArray[np.float32], xyxy: NDArray[np.float32]) -> None:
    """Add a pair of lamps low on the vehicle, off its centre when it is seen from the side."""
    left, top, width, height = *xyxy[:2], *(xyxy[2:] - xyxy[:2])
    apart = min(width * rng.uniform(0.45, 0.7), height * rng.uniform(0.5, 0.9))
    x = left + width / 2 + rng.uniform(-0.45, 0.45) * (width - apart)
    y, tilt = top + height * rng.uniform(0.55, 0.82), apart * rng.uniform(-0.1, 0.1)
    oncoming = rng.random() < 0.6
    radius_px = max(apart * (rng.uniform(0.08, 0.26) if oncoming else rng.uniform(0.06, 0.14)), 0.7)
    for side in (-1, 1):
        _add_lamp(
            night, x + side * apart / 2, y + side * tilt, radius_px, HEADLIGHT if oncoming else TAIL_LIGHT
        )
    if oncoming and rng.random() < 0.5:  # the beam on the road, which the box must leave out
        beam_x, beam_y = x + apart * rng.uniform(-0.6, 0.6), top + height * rng.uniform(1.1, 1.5)
        _add_lamp(night, beam_x, beam_y, apart * 0.6, HEADLIGHT * rng.uniform(0.05, 0.25))


def _add_lamp(
    night: NDArray[np.float32], x: float, y: float, radius_px: float, colour: NDArray[np.float64]
) -> None:
    """A core that overexposes, inside a halo."""
    reach_px = 6 * radius_px
    rows = slice(*np.clip([y - reach_px, y + reach_px + 1], 0, night.shape[0]).astype(int))
    columns = slice(*np.clip([x - reach_px, x + reach_px + 1], 0, night.shape[1]).astype(int))
    ys, xs = np.ogrid[rows, columns]
    distance = (((xs - x) ** 2 + (ys - y) ** 2) / radius_px**2).astype(np.float32)
    glow = 480 * np.exp(-distance) + 90 * np.exp(-distance / 8)
    night[rows, columns] += glow[..., None] * colour.astype(np.float32)


def _degrade(rng: Generator, rgb: Pixels, chance: float) -> Pixels:
    """Blur, add noise and compress, each with this chance."""
    changed: cv2.typing.MatLike = rgb
    if rng.random() < chance:
        across, down = rng.uniform(0.3, 1.3, 2)
        changed = cv2.GaussianBlur(changed, (5, 5), sigmaX=across, sigmaY=down)
    if rng.random() < chance + 0.1:
        noise = rng.integers(0, 256, rgb.shape[:2], np.uint8)[..., None].repeat(3, 2)
        strength = rng.uniform(0.02, 0.09)
        changed = cv2.addWeighted(changed, 1, noise, strength, -128 * strength)
    if rng.random() < chance:
        jpeg = cv2.imencode(
            ".jpg", changed[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(10, 70))]
        )[1]
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8)[..., ::-1]
    return np.asarray(changed, np.uint8)
