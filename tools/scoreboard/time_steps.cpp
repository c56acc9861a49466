// Prints the CPU seconds of a frame in the wrapper: time_steps EXPORT SCENE PARTICLES FRAMES
//
// SCENE holds doubles: the bounds, the types, the material and six frames. wrapper.py writes it.

#include <gns_kan/simulator.hpp>

#include <ctime>
#include <fstream>
#include <iostream>

int main(int, char** argv) try {
  gns_kan::Simulator simulator(argv[1]);
  const auto& about = simulator.description();
  std::ifstream file(argv[2], std::ios::binary);
  file.exceptions(std::ios::failbit);
  const auto read = [&](std::size_t size) {
    std::vector<double> values(size);
    file.read(reinterpret_cast<char*>(values.data()), size * sizeof(double));
    return values;
  };
  const std::size_t particles = std::stoul(argv[3]);
  simulator.set_bounds(read(2 * about.dim));
  const auto type_numbers = read(particles);
  const std::vector<int> types(type_numbers.begin(), type_numbers.end());
  const auto material = read(particles * about.material_names.size());
  std::vector<std::vector<double>> history;
  for (int frame = 0; frame < 6; ++frame) history.push_back(read(particles * about.dim));

  const auto roll_out = [&](int frames) {
    simulator.set_particles(types, material);
    for (const auto& frame : history) simulator.push(frame);
    for (int frame = 0; frame < frames; ++frame) simulator.step();
  };
  roll_out(1);  // to warm up
  const int frames = std::stoi(argv[4]);
  const auto start = std::clock();
  const auto seconds = [&] { return double(std::clock() - start) / CLOCKS_PER_SEC; };
  int rollouts = 0;
  for (; seconds() < 0.3; ++rollouts) roll_out(frames);
  std::cout << seconds() / rollouts / frames << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
