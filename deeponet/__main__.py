"""`python -m deeponet COMMAND`."""

import sys

from deeponet.commands import main

if __name__ == "__main__":
    sys.exit(main())
