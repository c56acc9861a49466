// Frames for ParaView: open frame_..vtk in the folder as one series.
#pragma once

#include <filesystem>
#include <fstream>
#include <iomanip>
#include <map>
#include <span>
#include <stdexcept>
#include <string>

class Series {
 public:
  Series(const std::filesystem::path& folder, int dim) : folder_(folder), dim_(dim) {
    std::filesystem::create_directories(folder);
    if (!std::filesystem::is_empty(folder)) throw std::runtime_error(folder.string() + ": is not empty");
  }

  // Each of `fields` is [particles][width].
  void write(std::span<const double> positions, std::span<const double> velocities, std::span<const int> types,
             const std::map<std::string, std::span<const double>>& fields = {}) {
    const auto partial = folder_ / ".partial";
    std::ofstream file(partial);
    const auto vectors = [&](std::span<const double> values) {
      for (std::size_t k = 0; k < values.size(); k += dim_) {
        file << values[k] << ' ' << values[k + 1] << ' ' << (dim_ == 3 ? values[k + 2] : 0) << '\n';
      }
    };
    const std::size_t count = types.size();
    file << std::setprecision(17) << "# vtk DataFile Version 3.0\ngns-kan\nASCII\nDATASET POLYDATA\n";
    file << "POINTS " << count << " double\n";
    vectors(positions);
    file << "VERTICES " << count << ' ' << 2 * count << '\n';
    for (std::size_t k = 0; k < count; ++k) file << "1 " << k << '\n';
    file << "POINT_DATA " << count << "\nVECTORS velocity double\n";
    vectors(velocities);
    file << "SCALARS type int\nLOOKUP_TABLE default\n";
    for (const int type : types) file << type << '\n';
    if (!fields.empty()) file << "FIELD predicted " << fields.size() << '\n';
    for (const auto& [name, values] : fields) {
      file << name << ' ' << values.size() / count << ' ' << count << " double\n";
      for (const double value : values) file << value << '\n';
    }
    file.close();
    if (!file) throw std::runtime_error(folder_.string() + ": cannot be written");
    std::filesystem::rename(partial, folder_ / ("frame_" + std::to_string(frame_++) + ".vtk"));
  }

 private:
  std::filesystem::path folder_;
  int dim_, frame_ = 0;
};
