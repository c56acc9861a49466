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
  }

  // Adds a frame [particles][dim] to the history. Frames come oldest first, `dt` apart.
  void push(std::span<const double> positions) {
    require(!types_.empty(), "there are no particles; call set_particles first");
    check("positions", positions, particles() * about_.dim);
    frames_.emplace_back(positions.begin(), positions.end());
    if (std::ssize(frames_) > about_.history) frames_.pop_front();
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
    const std::int64_t count = particles(), dim = about_.dim;
    if (!prescribed.empty()) check("prescribed", prescribed, count * dim);
    std::vector<double> next;
    guarded([&] {
      c10::InferenceMode no_gradients;
      std::vector<at::Tensor> history;
      for (int k = about_.history - kFrames; k < about_.history; ++k) {
        history.push_back(tensor<double>(frames_[std::max(k, 0)], {count, dim}));
      }
      const auto positions = at::stack(history, 1), types = tensor<std::int64_t>(types_, {count});
      const auto material = tensor<double>(material_, {count, std::ssize(about_.material_names)});
      const auto bounds = tensor<double>(bounds_, {dim, 2});
      torch::jit::GraphOptimizerEnabledGuard as_written(false);  // optimising takes long, and gains nothing
      at::Tensor result;
      if (package_) {
        result = package_->run({positions, types, material, bounds})[0];
      } else if (pairs) {
        const auto list = tensor(*pairs, {std::ssize(*pairs) / 2, 2}).t();
        result = script_->get_method("step_on_pairs")({positions, types, list, material, bounds}).toTensor();
      } else {
        result = script_->forward({positions, types, material, bounds}).toTensor();
      }
      result = result.cpu().contiguous();
      next.assign(result.data_ptr<double>(), result.data_ptr<double>() + count * dim);
    });
    for (std::size_t k = 0; k < next.size(); ++k) {
      if (!prescribed.empty() && types_[k / dim] == about_.kinematic_type) next[k] = prescribed[k];
    }
    check("the predicted positions", next, next.size());
    push(next);
    return positions();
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
};

}  // namespace gns_kan
