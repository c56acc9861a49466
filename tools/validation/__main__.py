"""The packaged models against our solver, closed forms and experiments. docs/validation.md has the results.

python tools/validation calibrate soil-2d TRAINED.pt OUTPUT.pt    # gives a trained model its error bar
python tools/validation travel soil-2d                            # on scenes that were kept apart
python tools/validation statics | lab | commands
"""

import argparse
import logging
from pathlib import Path

import commands
import lab
import statics
import travel

import gns_kan
from gns_kan.mpm.families import FAMILIES

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
jobs = parser.add_subparsers(dest="job", required=True)
calibrate = jobs.add_parser("calibrate")
calibrate.add_argument("kind", choices=FAMILIES)
calibrate.add_argument("trained")
calibrate.add_argument("output")
held_out = jobs.add_parser("travel")
held_out.add_argument("kind", choices=FAMILIES)
for name in ("statics", "lab", "commands"):
    jobs.add_parser(name)
parser.add_argument("--figures", type=Path, default=Path("docs"), help="the folder for the pictures")
arguments = parser.parse_args()
logging.getLogger("gns_kan").setLevel(logging.ERROR)

if arguments.job == "calibrate":
    gns_kan.save(travel.calibrated(gns_kan.load(arguments.trained), arguments.kind), arguments.output)
elif arguments.job == "travel":
    travel.report(gns_kan.load(arguments.kind), arguments.kind, arguments.figures)
elif arguments.job == "lab":
    lab.report(arguments.figures)
else:
    {"statics": statics, "commands": commands}[arguments.job].report()
