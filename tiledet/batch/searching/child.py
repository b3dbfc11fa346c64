"""A child process that searches videos. A parent that is killed closes its pipes, which ends it."""

import os
import pickle
import sys
from contextlib import suppress

from tiledet.batch.searching.local import open_detector
from tiledet.batch.searching.videos import search_video


def main() -> None:
    """For each job it sends the packs, and then None."""
    packs = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing that a library prints is taken for a pack
    detector = None
    with suppress(EOFError, BrokenPipeError):
        while True:
            settings, job = pickle.load(sys.stdin.buffer)
            detector = detector or open_detector(settings)
            for pack in search_video(detector, job):
                pickle.dump(pack, packs)
                packs.flush()
            pickle.dump(None, packs)
            packs.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
