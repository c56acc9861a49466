// Steps an exported simulator with libtorch alone, and prints the last positions, one particle to a line.
//
//     step simulator.pt scene.txt STEPS
//
// Each line of scene.txt is one particle: its type, its material features (if the model has any), and then
// its positions in six frames, oldest first. write_scene.py makes such a file from a dataset.

#include <torch/script.h>

#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

constexpr int64_t kFrames = 6;

torch::Tensor read_table(const std::string& path, int64_t columns) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(path + ": cannot be opened");
  std::vector<double> values;
  int64_t number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    std::istringstream words(line);
    int64_t found = 0;
    for (double value; words >> value; ++found) values.push_back(value);
    if (!words.eof() || (found != 0 && found != columns)) {
      throw std::runtime_error(path + ", line " + std::to_string(number) + ": expected " +
                               std::to_string(columns) + " numbers separated by spaces");
    }
  }
  if (values.empty()) throw std::runtime_error(path + ": holds no particles");
  return torch::tensor(values, torch::kFloat64).view({-1, columns});
}

int main(int argc, char** argv) try {
  int64_t steps = 0;
  if (argc != 4 || !(std::istringstream(argv[3]) >> steps) || steps < 1) {
    std::cerr << "usage: step simulator.pt scene.txt STEPS\n";
    return 2;
  }
  c10::InferenceMode no_gradients;
  torch::jit::Module simulator = torch::jit::load(argv[1]);
  const int64_t dim = simulator.attr("dim").toInt();
  const int64_t features = simulator.attr("material_features").toInt();

  const torch::Tensor table = read_table(argv[2], 1 + features + kFrames * dim);
  const torch::Tensor types = table.select(1, 0);
  const torch::Tensor material = table.slice(1, 1, 1 + features);
  torch::Tensor history = table.slice(1, 1 + features).reshape({-1, kFrames, dim});

  for (int64_t step = 0; step < steps; ++step) {
    // A solver would overwrite the rows of its kinematic particles here; left alone, they keep their velocity.
    const torch::Tensor next = simulator.forward({history, types, material}).toTensor();
    history = torch::cat({history.slice(1, 1), next.unsqueeze(1)}, 1);
  }

  const auto positions = history.accessor<double, 3>();
  std::cout << std::setprecision(17);
  for (int64_t particle = 0; particle < positions.size(0); ++particle) {
    for (int64_t axis = 0; axis < dim; ++axis) {
      std::cout << positions[particle][kFrames - 1][axis] << (axis + 1 < dim ? ' ' : '\n');
    }
  }
} catch (const c10::Error& error) {
  std::cerr << "error: " << argv[1] << ": " << error.what_without_backtrace() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
