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
//
// A network may give several frames in one run, and carry fields of its own from run to run. `step` still goes one
// frame: it runs the network when no frames are left of the last run.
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
  std::size_t particles() const { return types_.defined() ? types_.size(0) : 0; }

  // [dim][2], in place of the walls of the training data. They act from the next frame on, so a change in the middle
  // of a run of the network begins a new rollout from the newest frames, as `push` does.
  void set_bounds(std::span<const double> bounds) {
    check("bounds", bounds, 2 * about_.dim);
    for (int axis = 0; axis < about_.dim; ++axis) {
      require(bounds[2 * axis] <= bounds[2 * axis + 1], "bounds must be the lower, then the upper wall of each axis");
    }
    if (frames_are_left() && !std::ranges::equal(bounds, bounds_)) forget_run();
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
    const std::int64_t count = types.size();
    guarded([&] {
      const auto new_types = tensor(types, {count}).to(device_, c10::kLong);
      material_ = tensor(material, {count, std::ssize(about_.material_names)}).to(device_);
      types_ = new_types;
    });
    kinematic_.clear();
    for (std::int64_t particle = 0; particle < count; ++particle) {
      if (types[particle] == about_.kinematic_type) kinematic_.push_back(particle);
    }
    frames_.clear();
    fields_.clear();
    forget_run();
  }

  // Adds a frame [particles][dim] to the history. Frames come oldest first, `dt` apart. The next step begins a new
  // rollout from them: the network's own fields start at 0 again.
  void push(std::span<const double> positions) {
    require(particles() > 0, "there are no particles; call set_particles first");
    check("positions", positions, particles() * about_.dim);
    guarded([&] { add_frame(tensor(positions, {types_.size(0), about_.dim})); });
    fields_.clear();
    forget_run();
  }

  // Whether enough frames were pushed to step.
  bool ready() const { return std::ssize(frames_) == about_.history; }

  // Returns `positions()` a frame later. Kinematic particles go to their rows of `prescribed` [particles][dim],
  // or without it keep their velocity. The other particles feel a change of that velocity at the network's next run.
  std::span<const double> step(std::span<const double> prescribed = {}) { return advance(std::nullopt, prescribed); }

  // The same with the solver's neighbour list [pairs][2], half or full, which may reach further than the radius.
  std::span<const double> step_on_pairs(std::span<const std::int64_t> pairs, std::span<const double> prescribed = {}) {
    require(about_.takes_pairs, "this network passes no messages between pairs of particles; call step");
    require(!package_, "an aoti package finds its own neighbours; call step, or export TorchScript");
    require(pairs.size() % 2 == 0, "pairs must hold two particle numbers each");
    return advance(pairs, prescribed);
  }

  // The newest frame [particles][dim]. It is valid until the next call that adds a frame or begins a scene.
  std::span<const double> positions() const {
    require(!frames_.empty(), "no frame was pushed");
    return values_of(frames_.back());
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
    return values_of(fields_[found - about_.field_names.begin()]);
  }

  // [particles][dim]: the last move, the short way round a periodic axis, over `dt`; or per frame if `dt` is 0.
  std::vector<double> velocities() const {
    require(frames_.size() > 1, "velocities need two frames");
    const double* newest = values_of(frames_.back()).data();
    const double* before = values_of(frames_[frames_.size() - 2]).data();
    std::vector<double> result(particles() * about_.dim);
    for (int axis = 0; axis < about_.dim; ++axis) {
      for (std::size_t k = axis; k < result.size(); k += about_.dim) {
        result[k] = newest[k] - before[k];
        if (about_.periodic[axis]) result[k] = std::remainder(result[k], period(axis));
        if (about_.dt > 0) result[k] /= about_.dt;
      }
    }
    return result;
  }

 private:
  using Pairs = std::optional<std::span<const std::int64_t>>;

  // What one run of the network gave.
  struct Run {
    std::vector<at::Tensor> frames;   // the positions, then each of `field_names`: [frames_per_step, particles, width]
    std::vector<at::Tensor> carried;  // each of `carried_names` at the last frame: [particles, width], on the device
    int served = 0;                   // how many of the frames `step` has given
  };

  bool frames_are_left() const { return !run_.frames.empty() && run_.served < about_.frames_per_step; }
  void forget_run() { run_ = {}; }
  double period(int axis) const { return bounds_[2 * axis + 1] - bounds_[2 * axis]; }

  void add_frame(at::Tensor positions) {
    frames_.push_back(std::move(positions));
    if (std::ssize(frames_) > about_.history) frames_.pop_front();
  }

  // A frame is a view of the network's output, so serving it copies nothing.
  std::span<const double> advance(Pairs pairs, std::span<const double> prescribed) {
    require(ready(), "a step needs " + std::to_string(about_.history) + " frames, and " +
                         std::to_string(frames_.size()) + " were pushed");
    if (!prescribed.empty()) check("prescribed", prescribed, particles() * about_.dim);
    c10::InferenceMode no_gradients;
    if (!frames_are_left()) guarded([&] { run_ = checked_run(network_outputs(pairs)); });
    const auto next = run_.frames[0].select(0, run_.served);
    if (!prescribed.empty()) {
      prescribe_kinematic(next.data_ptr<double>(), prescribed.data());
    } else if (run_.served > 0) {  // an earlier frame may have taken them off the path that the network foresaw
      extrapolate_kinematic(next.data_ptr<double>());
    }
    add_frame(next);
    fields_.clear();
    for (std::size_t k = 1; k < run_.frames.size(); ++k) fields_.push_back(run_.frames[k].select(0, run_.served));
    ++run_.served;
    return positions();
  }

  void prescribe_kinematic(double* next, const double* prescribed) const {
    const int dim = about_.dim;
    for (const auto particle : kinematic_) std::copy_n(prescribed + particle * dim, dim, next + particle * dim);
  }

  void extrapolate_kinematic(double* next) const {
    const double* newest = values_of(frames_.back()).data();
    const double* before = values_of(frames_[frames_.size() - 2]).data();
    for (const auto particle : kinematic_) {
      for (int axis = 0; axis < about_.dim; ++axis) {
        const auto k = particle * about_.dim + axis;
        next[k] = newest[k] + (newest[k] - before[k]);
        if (about_.periodic[axis]) next[k] -= period(axis) * std::floor((next[k] - bounds_[2 * axis]) / period(axis));
      }
    }
  }

  Run checked_run(const std::vector<at::Tensor>& outputs) const {
    const std::size_t fields = about_.field_names.size();
    require(outputs.size() == 1 + fields + about_.carried_names.size(),
            "is damaged: it does not give the fields that it names");
    Run run;
    for (std::size_t k = 0; k <= fields; ++k) {
      const auto values = outputs[k].to(c10::kCPU, c10::kDouble).contiguous();
      const std::size_t width = k ? about_.field_widths[k - 1] : about_.dim;
      const std::string name = k ? about_.field_names[k - 1] : "positions";
      check("the predicted " + name, values_of(values), about_.frames_per_step * particles() * width);
      run.frames.push_back(values.view({about_.frames_per_step, types_.size(0), -1}));
    }
    for (std::size_t k = 1 + fields; k < outputs.size(); ++k) run.carried.push_back(outputs[k].contiguous());
    return run;
  }

  // Runs the network: the positions, each of `field_names`, and then each of `carried_names`.
  std::vector<at::Tensor> network_outputs(Pairs pairs) {
    const int frames_taken = about_.format_version == 1 ? 6 : about_.history;  // it reads only the last `history`
    std::vector<at::Tensor> history;
    for (int k = about_.history - frames_taken; k < about_.history; ++k) history.push_back(frames_[std::max(k, 0)]);
    const auto positions = at::stack(history, 1).to(device_);
    const auto bounds = tensor<double>(bounds_, {about_.dim, 2}).to(device_);
    std::vector<at::Tensor> carried = run_.carried;
    if (carried.empty()) {
      const auto options = at::device(device_).dtype(c10::kFloat);
      for (const int width : about_.carried_widths) carried.push_back(at::zeros({types_.size(0), width}, options));
    }
    if (!package_) return script_outputs(positions, bounds, carried, pairs);
    std::vector<at::Tensor> inputs{positions, types_, material_, bounds};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    return package_->run(inputs);
  }

  std::vector<at::Tensor> script_outputs(const at::Tensor& positions, const at::Tensor& bounds,
                                         const std::vector<at::Tensor>& carried, Pairs pairs) {
    torch::jit::GraphOptimizerEnabledGuard as_written(false);  // optimising takes long, and gains nothing
    c10::IValue list;
    if (pairs) list = tensor(*pairs, {std::ssize(*pairs) / 2, 2}).to(device_).t();
    if (!script_->find_method("step")) {  // a file has it only if `forward` would leave something out
      if (pairs) return {script_->get_method("step_on_pairs")({positions, types_, list, material_, bounds}).toTensor()};
      return {script_->forward({positions, types_, material_, bounds}).toTensor()};
    }
    c10::Dict<std::string, at::Tensor> state;
    state.insert("positions", positions);
    state.insert("particle_types", types_);
    state.insert("material", material_);
    for (std::size_t k = 0; k < carried.size(); ++k) state.insert(about_.carried_names[k], carried[k]);
    std::vector<c10::IValue> arguments{state, bounds};
    if (pairs) arguments.push_back(list);
    const auto frames = script_->get_method("step")(arguments).toGenericDict();
    std::vector<at::Tensor> outputs{frames.at("positions").toTensor()};
    for (const auto& name : about_.field_names) outputs.push_back(frames.at(name).toTensor());
    for (const auto& name : about_.carried_names) outputs.push_back(frames.at(name).toTensor().select(0, -1));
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

  // A copy, on the CPU.
  template <class T>
  static at::Tensor tensor(std::span<const T> values, at::IntArrayRef shape) {
    at::Tensor result = at::empty(shape, c10::CppTypeToScalarType<T>::value);
    std::copy(values.begin(), values.end(), result.template data_ptr<T>());
    return result;
  }

  static std::span<const double> values_of(const at::Tensor& contiguous) {
    return {contiguous.const_data_ptr<double>(), std::size_t(contiguous.numel())};
  }

  void require(bool holds, const std::string& cause) const {
    if (!holds) throw Error(path_, cause);
  }

  void check(const std::string& name, std::span<const double> values, std::size_t size) const {
    require(values.size() == size,
            name + ": expected " + std::to_string(size) + " values, got " + std::to_string(values.size()));
    // By its bits, since -ffast-math takes std::isfinite to be true.
    const auto finite = [](double x) { return (~std::bit_cast<std::uint64_t>(x) >> 52 & 0x7ff) != 0; };
    // Torch sums with vector instructions, however this header is compiled.
    const auto all = at::from_blob(const_cast<double*>(values.data()), {std::ssize(values)}, c10::kDouble);
    if (finite(all.sum().item<double>())) return;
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
  std::vector<double> bounds_;
  at::Tensor types_, material_;         // on the device
  std::vector<std::int64_t> kinematic_;  // the numbers of those particles
  std::deque<at::Tensor> frames_;       // the last `history`, each [particles, dim]
  std::vector<at::Tensor> fields_;      // of the newest frame, if a step made it
  Run run_;
};

}  // namespace gns_kan
