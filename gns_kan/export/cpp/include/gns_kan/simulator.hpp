// Steps a model from `gns-kan export`, in either format. It needs C++20, and links libtorch alone.
// An export is a program: load only those that you trust.
#pragma once

#include <ATen/Version.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/version.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <deque>
#include <iterator>
#include <memory>
#include <optional>
#include <span>

#include "gns_kan/description.hpp"

namespace gns_kan {

// Arrays are flat, with one particle's values after another's. A call that throws changes nothing.
class Simulator {
 public:
  // `device` is "cpu", "cuda" or "cuda:N".
  explicit Simulator(const std::string& path, const std::string& device = "cpu")
      : path_(path), about_(describe(path)), bounds_(about_.bounds) {
    guarded([&] {
      device_ = c10::Device(device);
      require(device_.is_cpu() || (device_.is_cuda() && at::hasCUDA()), "this libtorch has no device " + device);
      if (about_.format == "aoti") {
        check_package();
        package_ = std::make_unique<torch::inductor::AOTIModelPackageLoader>(path, "model", false, 1, device_.index());
      } else {
        script_ = torch::jit::load(path, device_);
      }
    });
  }

  const Description& description() const { return about_; }
  std::size_t particles() const { return types_.size(); }

  // [dim][2], in place of the walls of the training data.
  void set_bounds(std::span<const double> bounds) {
    check("bounds", bounds, 2 * about_.dim);
    for (int axis = 0; axis < about_.dim; ++axis) {
      require(bounds[2 * axis] <= bounds[2 * axis + 1], "bounds must be the lower, then the upper wall of each axis");
    }
    bounds_.assign(bounds.begin(), bounds.end());
  }

  // Begins a scene, with no history. `material` is [particles][material_names.size()].
  void set_particles(std::span<const int> types, std::span<const double> material = {}) {
    require(!types.empty(), "there are no particles");
    for (const int type : types) {
      if (type < 0 || type > 8) throw Error(path_, "particle types must be 0 to 8, got " + std::to_string(type));
    }
    check("material", material, types.size() * about_.material_names.size());
    for (const int type : types) {
      if (std::ranges::count(about_.particle_types, type) == 0) {
        throw Error(path_, "no particle in training had type " + std::to_string(type) + "; see particle_types");
      }
    }
    types_.assign(types.begin(), types.end());
    material_.assign(material.begin(), material.end());
    frames_.clear();
    fields_.clear();
  }

  // Adds a frame [particles][dim] to the history. Frames come oldest first, `dt` apart.
  void push(std::span<const double> positions) {
    require(!types_.empty(), "there are no particles; call set_particles first");
    check("positions", positions, particles() * about_.dim);
    frames_.emplace_back(positions.begin(), positions.end());
    if (std::ssize(frames_) > about_.history) frames_.pop_front();
    fields_.clear();
  }

  // Whether enough frames were pushed to step.
  bool ready() const { return std::ssize(frames_) == about_.history; }

  // Returns `positions()` a step later. Kinematic particles go to their rows of `prescribed` [particles][dim],
  // or without it keep their velocity.
  std::span<const double> step(std::span<const double> prescribed = {}) { return advance(std::nullopt, prescribed); }

  // The same with the solver's neighbour list [pairs][2], half or full, which may reach further than the radius.
  std::span<const double> step_on_pairs(std::span<const std::int64_t> pairs, std::span<const double> prescribed = {}) {
    require(!package_, "an aoti package finds its own neighbours; call step, or export TorchScript");
    require(pairs.size() % 2 == 0, "pairs must hold two particle numbers each");
    return advance(pairs, prescribed);
  }

  // The newest frame [particles][dim]. It is valid until the next call that adds a frame or begins a scene.
  std::span<const double> positions() const {
    require(!frames_.empty(), "no frame was pushed");
    return frames_.back();
  }

  // [particles][width]: one of `field_names`, as the last step predicted it for `positions()`; 0 on kinematic
  // particles. It is valid for as long as those are.
  std::span<const double> field(const std::string& name) const {
    const auto found = std::ranges::find(about_.field_names, name);
    if (found == about_.field_names.end()) {
      std::string known;
      for (const auto& other : about_.field_names) known += (known.empty() ? "" : ", ") + other;
      throw Error(path_, "predicts no field " + name + "; its fields are: " + (known.empty() ? "none" : known));
    }
    require(!fields_.empty(), name + " is known only after a step, and not for a frame that was pushed");
    return fields_[found - about_.field_names.begin()];
  }

  // [particles][dim]: the last move, the short way round a periodic axis, over `dt`; or per step if `dt` is 0.
  std::vector<double> velocities() const {
    require(frames_.size() > 1, "velocities need two frames");
    std::vector<double> result = frames_.back();
    for (std::size_t k = 0; k < result.size(); ++k) {
      const auto axis = k % about_.dim;
      result[k] -= frames_[frames_.size() - 2][k];
      if (about_.periodic[axis]) result[k] = std::remainder(result[k], bounds_[2 * axis + 1] - bounds_[2 * axis]);
      if (about_.dt > 0) result[k] /= about_.dt;
    }
    return result;
  }

 private:
  static constexpr int kFrames = 6;  // that an export takes, of which it reads the last `history`

  std::span<const double> advance(std::optional<std::span<const std::int64_t>> pairs,
                                  std::span<const double> prescribed) {
    require(ready(), "a step needs " + std::to_string(about_.history) + " frames, and " +
                         std::to_string(frames_.size()) + " were pushed");
    const std::int64_t count = particles();
    const std::int64_t dim = about_.dim;
    if (!prescribed.empty()) check("prescribed", prescribed, count * dim);
    std::vector<std::vector<double>> outputs;
    guarded([&] {
      c10::InferenceMode no_gradients;
      for (const auto& output : run(pairs)) {
        const auto values = output.to(c10::kCPU, c10::kDouble).contiguous();
        outputs.emplace_back(values.data_ptr<double>(), values.data_ptr<double>() + values.numel());
      }
    });
    require(outputs.size() == 1 + about_.field_names.size(), "is damaged: it does not give the fields that it names");
    for (std::size_t k = 0; k < about_.field_names.size(); ++k) {
      check("the predicted " + about_.field_names[k], outputs[1 + k], count * about_.field_widths[k]);
    }
    auto& next = outputs[0];
    require(std::ssize(next) == count * dim, "gives several frames at a step, and this header takes one");
    for (std::size_t k = 0; k < next.size(); ++k) {
      if (!prescribed.empty() && types_[k / dim] == about_.kinematic_type) next[k] = prescribed[k];
    }
    check("the predicted positions", next, next.size());
    push(next);
    fields_.assign(std::make_move_iterator(outputs.begin() + 1), std::make_move_iterator(outputs.end()));
    return positions();
  }

  // The next positions, and then each of `field_names`.
  std::vector<at::Tensor> run(std::optional<std::span<const std::int64_t>> pairs) {
    const std::int64_t count = particles();
    const std::int64_t dim = about_.dim;
    std::vector<at::Tensor> history;
    for (int k = about_.history - kFrames; k < about_.history; ++k) {
      history.push_back(tensor<double>(frames_[std::max(k, 0)], {count, dim}));
    }
    const auto positions = at::stack(history, 1);
    const auto types = tensor<std::int64_t>(types_, {count});
    const auto material = tensor<double>(material_, {count, std::ssize(about_.material_names)});
    const auto bounds = tensor<double>(bounds_, {dim, 2});
    if (package_) return package_->run({positions, types, material, bounds});

    torch::jit::GraphOptimizerEnabledGuard as_written(false);  // optimising takes long, and gains nothing
    c10::IValue list;
    if (pairs) list = tensor(*pairs, {std::ssize(*pairs) / 2, 2}).t();
    if (about_.field_names.empty()) {  // then the file has no method `step`
      if (pairs) return {script_->get_method("step_on_pairs")({positions, types, list, material, bounds}).toTensor()};
      return {script_->forward({positions, types, material, bounds}).toTensor()};
    }
    c10::Dict<std::string, at::Tensor> state;
    state.insert("positions", positions);
    state.insert("particle_types", types);
    state.insert("material", material);
    std::vector<c10::IValue> arguments{state, bounds};
    if (pairs) arguments.push_back(list);
    const auto frames = script_->get_method("step")(arguments).toGenericDict();
    std::vector<at::Tensor> outputs{frames.at("positions").toTensor()};
    for (const auto& name : about_.field_names) outputs.push_back(frames.at(name).toTensor());
    return outputs;
  }

  // A package is machine code, which would crash where it does not fit.
  void check_package() const {
    require(about_.device == c10::DeviceTypeName(device_.type(), true),
            "was compiled for the device " + about_.device + "; export it again with --device");
    int major = 0, minor = 0;
    std::sscanf(about_.torch_version.c_str(), "%d.%d", &major, &minor);
    require(std::pair(major, minor) <= std::pair(TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR),
            "was compiled by torch " + about_.torch_version + ", which is newer than this libtorch " TORCH_VERSION);
    const std::string here = at::get_cpu_capability(), needed = about_.cpu_capability;
    require(needed == here || needed == "DEFAULT" || (needed == "AVX2" && here == "AVX512"),
            "was compiled for " + needed + ", and this processor has " + here + "; export it again here");
  }

  template <class T>
  at::Tensor tensor(std::span<const T> values, at::IntArrayRef shape) const {
    at::Tensor result = at::empty(shape, c10::CppTypeToScalarType<T>::value);
    std::copy(values.begin(), values.end(), result.template data_ptr<T>());
    return result.to(device_);
  }

  void require(bool holds, const std::string& cause) const {
    if (!holds) throw Error(path_, cause);
  }

  void check(const std::string& name, std::span<const double> values, std::size_t size) const {
    require(values.size() == size,
            name + ": expected " + std::to_string(size) + " values, got " + std::to_string(values.size()));
    // By its bits, since -ffast-math takes std::isfinite to be true.
    const auto finite = [](double x) { return (~std::bit_cast<std::uint64_t>(x) >> 52 & 0x7ff) != 0; };
    const auto first = std::find_if_not(values.begin(), values.end(), finite);
    require(first == values.end(), name + ": value " + std::to_string(first - values.begin()) + " is not finite");
  }

  template <class Work>
  void guarded(Work work) const {
    try {
      work();
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw Error(path_, detail::cause_of(error));
    }
  }

  std::string path_;
  Description about_;
  c10::Device device_ = c10::kCPU;
  std::optional<torch::jit::Module> script_;
  std::unique_ptr<torch::inductor::AOTIModelPackageLoader> package_;
  std::vector<double> bounds_, material_;
  std::vector<std::int64_t> types_;
  std::deque<std::vector<double>> frames_;
  std::vector<std::vector<double>> fields_;  // of the newest frame, if a step made it
};

}  // namespace gns_kan
