"""New scenes, which the simulator and the solver both run: shapes, the scene file, and its particles."""
