"""Decoding on a GPU or a video block. This has not run on such hardware."""

import logging
import os
from typing import cast

import av
from av.codec.hwaccel import HWAccel, hwdevices_available

from tiledet.errors import SettingError

log = logging.getLogger(__name__)

V4L2 = "v4l2m2m"  # FFmpeg has a decoder of its own for each codec, where the others speed up the usual one


def check_hardware(setting: str) -> None:
    """`setting` is FFmpeg's name for the hardware, with its device after a colon if there are several."""
    name = str(setting).partition(":")[0]
    offered = [*hwdevices_available(), *[V4L2] * (f"h264_{V4L2}" in av.codecs_available)]
    if name not in offered:
        raise SettingError(
            f"hardware_decode is {setting!r}, but this PyAV offers {', '.join(offered) or 'none'}. "
            "For another, build it against your FFmpeg: pip install --force-reinstall --no-binary av av"
        )
    try:
        probe = _create_decoder("h264", setting)
        probe.width, probe.height = 1280, 720
        probe.open()
    except (av.FFmpegError, ValueError) as error:
        unit = " Under systemd, its unit must also allow the device: see DeviceAllow in tiledet.service."
        raise SettingError(
            f"hardware_decode is {setting!r}, but no such device can be opened "
            f"({getattr(error, 'strerror', error)}). Check its driver, and that you are in the video and "
            f"render groups, or leave the setting out.{unit * ('INVOCATION_ID' in os.environ)}"
        ) from None


def create_hardware_decoder(codec: str, setting: str) -> av.VideoCodecContext | None:
    """None, with a warning, if the hardware has no decoder for this codec."""
    try:
        decoder = _create_decoder(codec, setting)
        if decoder.is_hwaccel or setting == V4L2:
            return decoder
    except (av.FFmpegError, ValueError):
        pass
    log.warning("%s cannot decode %s, so the processor does.", setting, codec)
    return None


def _create_decoder(codec: str, setting: str) -> av.VideoCodecContext:
    name, _, device = setting.partition(":")
    if name == V4L2:
        return cast(av.VideoCodecContext, av.CodecContext.create(f"{codec}_{V4L2}", "r"))
    return cast(av.VideoCodecContext, av.CodecContext.create(codec, "r", HWAccel(name, device or None)))
