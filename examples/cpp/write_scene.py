"""Write the start of a dataset's first test trajectory for rollout.cpp: write_scene.py DATA_PATH scene.txt"""

import sys

import numpy as np

from gns_kan.data.dataset import Dataset

data_path, scene_file = sys.argv[1:]
scene = Dataset(data_path).split("test")[0]
np.savetxt(scene_file, np.column_stack([scene.particle_types, scene.material, *scene.positions[:6]]), "%.17g")
