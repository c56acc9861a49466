"""`python -m gns_kan COMMAND`."""

import sys

from gns_kan.commands import main

if __name__ == "__main__":
    sys.exit(main())
