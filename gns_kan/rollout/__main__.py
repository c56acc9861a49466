"""`python -m gns_kan.rollout`, also under `torchrun -m`."""

import sys

from gns_kan.commands import main

if __name__ == "__main__":
    sys.exit(main(["rollout", *sys.argv[1:]]))
