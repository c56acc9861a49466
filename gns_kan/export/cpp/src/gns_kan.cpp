#include "gns_kan/gns_kan.h"

#include "gns_kan/simulator.hpp"

struct gns_kan_simulator : gns_kan::Simulator {
  using Simulator::Simulator;

  template <class T>
  std::span<T> frame(T* values) const {
    return {values, values ? particles() * description().dim : 0};
  }
};

namespace {

thread_local std::string last_error;

// No exception may cross into C.
template <class Work>
int attempt(std::initializer_list<const void*> needed, Work work) {
  try {
    for (const void* pointer : needed) {
      if (!pointer) throw std::invalid_argument("an argument is a null pointer");
    }
    work();
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
    return 1;
  }
}

}  // namespace

int gns_kan_open(const char* path, const char* device, gns_kan_simulator** simulator) {
  if (simulator) *simulator = nullptr;
  return attempt({path, device, simulator}, [&] { *simulator = new gns_kan_simulator(path, device); });
}

void gns_kan_close(gns_kan_simulator* simulator) { delete simulator; }

const char* gns_kan_error() { return last_error.c_str(); }

int gns_kan_describe(gns_kan_simulator* simulator, gns_kan_description* description) {
  return attempt({simulator, description}, [&] {
    const auto& about = simulator->description();
    const int features = about.material_names.size();
    *description = {about.dim, about.history, features, about.radius, about.dt, about.spacing, {},
                    about.frames_per_step};
    for (int k = 0; k < 2 * about.dim; ++k) description->bounds[k / 2][k % 2] = about.bounds[k];
  });
}

int gns_kan_set_bounds(gns_kan_simulator* simulator, const double* bounds) {
  return attempt({simulator, bounds}, [&] { simulator->set_bounds({bounds, simulator->description().bounds.size()}); });
}

int gns_kan_set_particles(gns_kan_simulator* simulator, int64_t count, const int* types, const double* material) {
  return attempt({simulator}, [&] {
    const std::size_t size = types && count > 0 ? count : 0;
    const std::size_t features = material ? simulator->description().material_names.size() : 0;
    simulator->set_particles({types, size}, {material, size * features});
  });
}

int gns_kan_push(gns_kan_simulator* simulator, const double* positions) {
  return attempt({simulator, positions}, [&] { simulator->push(simulator->frame(positions)); });
}

int gns_kan_step(gns_kan_simulator* simulator, double* positions, const double* prescribed) {
  return attempt({simulator, positions},
                 [&] { std::ranges::copy(simulator->step(simulator->frame(prescribed)), positions); });
}

int gns_kan_step_on_pairs(gns_kan_simulator* simulator, int64_t pair_count, const int64_t* pairs, double* positions,
                          const double* prescribed) {
  return attempt({simulator, positions}, [&] {
    if (pair_count < 0 || (pair_count > 0 && !pairs)) throw std::invalid_argument("pair_count does not fit pairs");
    const std::span list(pairs, 2 * pair_count);
    std::ranges::copy(simulator->step_on_pairs(list, simulator->frame(prescribed)), positions);
  });
}

int gns_kan_velocities(gns_kan_simulator* simulator, double* velocities) {
  return attempt({simulator, velocities}, [&] { std::ranges::copy(simulator->velocities(), velocities); });
}

int gns_kan_field_width(gns_kan_simulator* simulator, const char* name, int* width) {
  return attempt({simulator, name, width}, [&] {
    const auto& about = simulator->description();
    const auto found = std::ranges::find(about.field_names, name);
    *width = found == about.field_names.end() ? 0 : about.field_widths[found - about.field_names.begin()];
  });
}

int gns_kan_field(gns_kan_simulator* simulator, const char* name, double* values) {
  return attempt({simulator, name, values}, [&] { std::ranges::copy(simulator->field(name), values); });
}
