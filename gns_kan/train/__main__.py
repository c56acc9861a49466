"""`python -m gns_kan.train`, also under `torchrun -m`."""

import sys

from gns_kan.commands import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
