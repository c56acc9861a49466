// What an export says of itself. Reading it runs nothing from the file.
#pragma once

#include <caffe2/serialize/inline_container.h>

#include <algorithm>
#include <filesystem>
#include <locale>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace gns_kan {

inline constexpr int kFormatVersion = 2;  // the newest that this header reads
inline constexpr double kOpen = 1e31;  // as an upper bound, or negated as a lower one: that side has no wall

// All that this library throws. The message starts with the export's path.
struct Error : std::runtime_error {
  Error(const std::string& path, const std::string& cause) : std::runtime_error(path + ": " + cause) {}
};

// Lengths and times are in the units of the training data.
struct Description {
  int format_version = 0;
  std::string format;  // "torchscript" or "aoti"
  std::string torch_version;
  std::string device, cpu_capability;  // what an aoti package was compiled for
  int dim = 0;
  int history = 0;  // frames that a step reads
  int frames_per_step = 1;  // that one run of the network gives
  bool takes_pairs = true;  // whether the network passes messages between pairs of particles
  double radius = 0;
  double dt = 0;       // the time between frames, or 0 if the data gave none and time counts frames
  int frame_stride = 1;         // frames of the training data to one of these frames
  std::vector<double> gravity;  // [dim], or empty if unknown
  double spacing = 0;  // between particles in training, or 0 if unknown
  std::vector<double> bounds;  // [dim][2]: the lower and upper wall of each axis
  std::vector<int> periodic;   // [dim]
  int kinematic_type = 0;
  std::vector<int> particle_types;  // those seen in training
  std::vector<std::string> material_names;
  std::vector<std::string> field_names;  // what a step predicts beside the positions, such as pressure
  std::vector<int> field_widths;         // for each of those, its values for one particle
  std::vector<std::string> carried_names;  // what the network hands from one run to the next, such as a memory
  std::vector<int> carried_widths;
};

namespace detail {

// Torch's messages go on with a backtrace, or, from TorchScript, end with the cause.
inline std::string cause_of(const std::exception& error) {
  const auto* of_torch = dynamic_cast<const c10::Error*>(&error);
  std::string text = of_torch ? of_torch->what_without_backtrace() : error.what();
  text.erase(text.find_last_not_of('\n') + 1);
  return text.find("Traceback") == std::string::npos ? text : text.substr(text.rfind('\n') + 1);
}

inline std::string read_record(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) throw Error(path, "no such file");
  try {
    caffe2::serialize::PyTorchStreamReader archive(path);
    if (archive.hasRecord("extra/gns_kan.txt")) {
      const auto [data, size] = archive.getRecord("extra/gns_kan.txt");
      return {static_cast<const char*>(data.get()), size};
    }
  } catch (const c10::Error&) {
    throw Error(path, "is cut short, damaged, unreadable or no export");
  }
  throw Error(path, "is no export; make one from a checkpoint with gns-kan export");
}

}  // namespace detail

inline Description describe(const std::string& path) {
  std::map<std::string, std::string> lines;
  std::istringstream text(detail::read_record(path));
  for (std::string name, rest; text >> name && std::getline(text, rest);) lines[name] = rest;
  const auto list = [&]<class T>(const std::string& name, std::vector<T>& values) {
    std::istringstream words(lines[name]);
    words.imbue(std::locale::classic());  // whatever the program's own locale
    for (T value; words >> value;) values.push_back(value);
  };
  const auto one = [&]<class T>(const std::string& name, T& value) {
    std::vector<T> values;
    list(name, values);
    if (values.size() != 1) throw Error(path, "is damaged: its description has no " + name);
    value = values[0];
  };
  const auto fields = [&](const std::string& kind, std::vector<std::string>& names, std::vector<int>& widths) {
    list(kind + "_names", names);
    list(kind + "_widths", widths);
    if (names.size() != widths.size() || std::ranges::any_of(widths, [](int width) { return width < 1; })) {
      throw Error(path, "is damaged: its " + kind + "_widths do not fit its " + kind + "_names");
    }
  };

  Description found;
  one("format_version", found.format_version);
  if (found.format_version > kFormatVersion) {
    throw Error(path, "format version " + std::to_string(found.format_version) + " needs a newer gns-kan header");
  }
  one("format", found.format);
  one("torch_version", found.torch_version);
  if (found.format == "aoti") {
    one("device", found.device);
    one("cpu_capability", found.cpu_capability);
  }
  one("dim", found.dim);
  one("history", found.history);
  one("radius", found.radius);
  one("dt", found.dt);
  one("spacing", found.spacing);
  one("kinematic_type", found.kinematic_type);
  if (lines.contains("frame_stride")) one("frame_stride", found.frame_stride);
  if (lines.contains("takes_pairs")) one("takes_pairs", found.takes_pairs);
  list("gravity", found.gravity);
  list("bounds", found.bounds);
  list("periodic", found.periodic);
  list("particle_types", found.particle_types);
  list("material_names", found.material_names);
  fields("field", found.field_names, found.field_widths);
  if (found.format_version >= 2) {
    one("frames_per_step", found.frames_per_step);
    fields("carried", found.carried_names, found.carried_widths);
    if (found.frames_per_step < 1) throw Error(path, "is damaged: its frames_per_step is under 1");
  }
  if (std::ssize(found.bounds) != 2 * found.dim || std::ssize(found.periodic) != found.dim) {
    throw Error(path, "is damaged: its bounds do not fit its dimension");
  }
  return found;
}

}  // namespace gns_kan
