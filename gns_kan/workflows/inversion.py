"""Running a back-analysis, and writing its results."""

import json
import logging
from pathlib import Path

from gns_kan.model.opening import open_model
from gns_kan.model.settings import ModelSource
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.results import open_results
from gns_kan.runtime.settings import Hardware
from gns_kan.studies.inverse_problems import dataset_problem, scene_problem
from gns_kan.studies.inversion import invert
from gns_kan.studies.ranges import parse_ranges
from gns_kan.studies.settings import Inversion

log = logging.getLogger(__name__)

FILES = "inversion.json", "convergence.png"


def write_inversion(source: ModelSource, job: Inversion, hardware: Hardware) -> None:
    """Write the `FILES`."""
    if not (job.scene or source.data_path):
        raise InputError("give --scene or --data_path")
    folder = Path(job.output_path)
    ranges = parse_ranges(job.vary or [])
    samples = job.samples or 10 * len(ranges)
    with open_results(folder, FILES, job.overwrite) as results:
        with open_model(source, hardware) as model:
            simulator = model.simulator.requires_grad_(False)
            if job.scene:
                problem = scene_problem(job, simulator, ranges)
            else:
                problem = dataset_problem(job, simulator, str(source.data_path))
            iterations = job.iterations
            if iterations is None:  # the samples already place one parameter to within such a model's own error
                iterations = 0 if simulator.calibration.metadata.scalable and len(ranges) == 1 else 6
            fit = invert(problem.predict, ranges, problem.observation, samples, iterations, job.seed)
            problem.log_warnings(fit.best.values)
        (results.staging / "inversion.json").write_text(json.dumps(fit.to_json(), indent=1))
        vertical_axis = simulator.calibration.metadata_with_gravity.down[0]
        fit.figure(vertical_axis).savefig(results.staging / "convergence.png", dpi=110)
        results.publish()
    for name, value in fit.best.values.items():
        log.info("%s = %.4g", name, value)
    log.info("%s: %.3g. Wrote %s to %s", problem.observation.label, fit.best.misfit, " and ".join(FILES), folder)
