"""`tiledet train` with the defaults that this script has always had: ImageNet's weights, and 2,000 steps."""

import sys

from tiledet.cli import main

if __name__ == "__main__":
    sys.argv[1:1] = ["train", "--start", "imagenet", "--steps", "2000"]  # the user's own come later, and win
    main()
