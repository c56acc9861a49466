// A solver and the model take turns on one block of sand, in 2D with y up.
//
//     hybrid simulator.pt FOLDER
//
// The solver throws the block, the model takes the impact and the flow, and the solver carries on from the deposit.

#include <gns_kan/simulator.hpp>

#include <iostream>

#include "series.hpp"

// A toy that stands for your solver: soft, damped discs in a box.
struct Solver {
  std::vector<double> x, v, bounds;
  double diameter;

  void advance(double time) {
    constexpr int substeps = 25;
    constexpr double stiffness = 4e5, damping = 300, gravity = -9.81;
    const double dt = time / substeps;
    for (int substep = 0; substep < substeps; ++substep) {
      std::vector<double> a(x.size());
      for (std::size_t i = 0; i < x.size(); i += 2) {
        a[i + 1] += gravity;
        for (std::size_t j = 0; j < i; j += 2) {
          const double dx = x[i] - x[j], dy = x[i + 1] - x[j + 1], square = dx * dx + dy * dy;
          if (square >= diameter * diameter || square == 0) continue;
          const double push = stiffness * (diameter / std::sqrt(square) - 1);
          for (int k = 0; k < 2; ++k) {
            const double force = push * (k ? dy : dx) - damping * (v[i + k] - v[j + k]);
            a[i + k] += force, a[j + k] -= force;
          }
        }
      }
      for (std::size_t k = 0; k < x.size(); ++k) {
        const double depth = std::clamp(x[k], bounds[k % 2 * 2], bounds[k % 2 * 2 + 1]) - x[k];
        v[k] += dt * (a[k] + (depth != 0) * (stiffness * depth - damping * v[k]));
        x[k] += dt * v[k];
      }
    }
  }
};

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: hybrid simulator.pt FOLDER\n";
    return 2;
  }
  gns_kan::Simulator model(argv[1]);
  const auto& about = model.description();
  if (about.dim != 2 || about.dt == 0 || about.spacing == 0) {
    throw std::runtime_error("this example needs a 2D model that knows its dt and spacing, such as `pretrained`");
  }
  Solver solver{{}, {}, about.bounds, 0.9 * about.spacing};
  for (int k = 0; k < 16 * 16; ++k) {
    solver.x.insert(solver.x.end(), {about.bounds[0] + (4 + k % 16) * about.spacing,
                                     about.bounds[2] + (12 + k / 16) * about.spacing});
    solver.v.insert(solver.v.end(), {0.8, 0.0});
  }
  const std::vector<int> types(solver.x.size() / 2, 6);
  model.set_particles(types, std::vector<double>(types.size() * about.material_names.size(), 0.6));
  Series series(argv[2], 2);

  for (int frame = 0; frame < 20; ++frame) {
    solver.advance(about.dt);
    model.push(solver.x);
    series.write(solver.x, solver.v, types);
  }
  for (int frame = 0; frame < 200; ++frame) {
    model.step();
    series.write(model.positions(), model.velocities(), types);
  }
  solver.x.assign(model.positions().begin(), model.positions().end());
  solver.v = model.velocities();
  for (int frame = 0; frame < 20; ++frame) {
    solver.advance(about.dt);
    series.write(solver.x, solver.v, types);
  }
  std::cout << "Wrote 20 frames of the solver, 200 of the model and 20 of the solver to " << argv[2] << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
