// Rolls a scene out, and writes its frames for ParaView.
//
//     rollout simulator.pt scene.txt STEPS FOLDER [cuda]
//
// Each line of scene.txt is one particle: its type, its material features (if the model has any), and then
// its positions in six frames, oldest first. write_scene.py makes such a file from a dataset.

#include <gns_kan/simulator.hpp>

#include <chrono>
#include <iostream>

#include "series.hpp"

struct Scene {
  std::vector<int> types;
  std::vector<double> material, frames[6];
};

Scene read_scene(const std::string& path, int features, int dim) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(path + ": cannot be opened");
  Scene scene;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    std::istringstream words(line);
    std::vector<double> row;
    for (double value; words >> value;) row.push_back(value);
    if (words.eof() && row.empty()) continue;
    if (!words.eof() || std::ssize(row) != 1 + features + 6 * dim || std::abs(row[0]) > 99 || row[0] != int(row[0])) {
      throw std::runtime_error(path + ", line " + std::to_string(number) + ": expected a type and " +
                               std::to_string(features + 6 * dim) + " numbers, separated by spaces");
    }
    auto next = row.begin();
    scene.types.push_back(int(*next++));
    for (int k = 0; k < features; ++k) scene.material.push_back(*next++);
    for (int k = 0; k < 6 * dim; ++k) scene.frames[k / dim].push_back(*next++);
  }
  if (scene.types.empty()) throw std::runtime_error(path + ": holds no particles");
  return scene;
}

int main(int argc, char** argv) try {
  int steps = 0;
  if (argc < 5 || argc > 6 || !(std::istringstream(argv[3]) >> steps) || steps < 1) {
    std::cerr << "usage: rollout simulator.pt scene.txt STEPS FOLDER [cuda]\n";
    return 2;
  }
  gns_kan::Simulator simulator(argv[1], argc == 6 ? argv[5] : "cpu");
  const auto& about = simulator.description();
  const Scene scene = read_scene(argv[2], about.material_names.size(), about.dim);
  simulator.set_particles(scene.types, scene.material);
  for (const auto& frame : scene.frames) simulator.push(frame);

  Series series(argv[4], about.dim);
  series.write(simulator.positions(), simulator.velocities(), scene.types);
  double total_seconds = 0;  // a network may run only at every few steps, so the time left comes from the mean
  for (int step = 1; step <= steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    simulator.step();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::map<std::string, std::span<const double>> fields;
    for (const auto& name : about.field_names) fields[name] = simulator.field(name);
    series.write(simulator.positions(), simulator.velocities(), scene.types, fields);
    total_seconds += seconds.count();
    const long left = std::lround((steps - step) * total_seconds / step);
    std::cout << "step " << step << " took " << seconds.count() << " s; " << left << " s left" << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
