"""One Coral, as the driver lists it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tpu:
    """A device is known by its path, since its index moves."""

    kind: str  # "usb" or "pci"
    path: str
    name: str = field(compare=False)  # as --device takes it
