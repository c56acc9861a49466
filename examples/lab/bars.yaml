# A block of aluminium bars collapses, for the model soil-2d. The parameters are those of Bui et al. (2008).
# bar_collapse_surface.csv has the measured final surface in m, as digitised in LandslideSIM/MaterialPointSolver.jl (MIT).
materials:
  bars: {friction_angle: 19.8, density: 2650}
bodies:
  block: {box: {x: [0, 0.2], y: [0, 0.1]}}
