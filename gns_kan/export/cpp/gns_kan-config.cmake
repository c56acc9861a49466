# find_package(gns_kan) gives three targets. The project must enable CXX, also for the last two.
#   gns_kan::simulator  the C++ header
#   gns_kan::c          the C interface, compiled in your build if you link it
#   gns_kan::fortran    the module gns_kan, if the project enables Fortran
if(TARGET gns_kan::simulator)
  return()
endif()

# Torch's own CMake package fails for a CUDA build unless the CUDA toolkit is installed. Nothing here is compiled for
# CUDA, so such a build is linked directly, unless the project has found Torch already. It still runs on GPUs.
find_file(GNS_KAN_TORCH_CONFIG TorchConfig.cmake HINTS "${Torch_DIR}" PATHS ${CMAKE_PREFIX_PATH}
  PATH_SUFFIXES Torch share/cmake/Torch NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
get_filename_component(gns_kan_torch "${GNS_KAN_TORCH_CONFIG}/../../../.." ABSOLUTE)
if(GNS_KAN_TORCH_CONFIG AND EXISTS "${gns_kan_torch}/lib/libtorch_cuda.so" AND NOT TARGET torch)
  add_library(gns_kan::libtorch INTERFACE IMPORTED GLOBAL)
  target_include_directories(gns_kan::libtorch INTERFACE
    "${gns_kan_torch}/include" "${gns_kan_torch}/include/torch/csrc/api/include")
  # No symbol of libtorch.so is used, but it loads the GPU's operators.
  target_link_libraries(gns_kan::libtorch INTERFACE
    "-Wl,--push-state,--no-as-needed" "${gns_kan_torch}/lib/libtorch.so" "-Wl,--pop-state"
    "${gns_kan_torch}/lib/libtorch_cpu.so" "${gns_kan_torch}/lib/libc10.so")
  # CUDA's libraries are found when the program runs, and need not be there when it is linked.
  target_link_options(gns_kan::libtorch INTERFACE "LINKER:--allow-shlib-undefined")
  set(gns_kan_torch_libraries gns_kan::libtorch)
else()
  include(CMakeFindDependencyMacro)
  find_dependency(Torch)
  set(gns_kan_torch_libraries ${TORCH_LIBRARIES})
endif()

add_library(gns_kan::simulator INTERFACE IMPORTED GLOBAL)
target_include_directories(gns_kan::simulator INTERFACE "${CMAKE_CURRENT_LIST_DIR}/include")
target_compile_features(gns_kan::simulator INTERFACE cxx_std_20)
target_link_libraries(gns_kan::simulator INTERFACE ${gns_kan_torch_libraries})

add_library(gns_kan_c STATIC EXCLUDE_FROM_ALL "${CMAKE_CURRENT_LIST_DIR}/src/gns_kan.cpp")
target_include_directories(gns_kan_c PUBLIC "${CMAKE_CURRENT_LIST_DIR}/include")
target_link_libraries(gns_kan_c PRIVATE gns_kan::simulator)
set_target_properties(gns_kan_c PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_library(gns_kan::c ALIAS gns_kan_c)

if(CMAKE_Fortran_COMPILER_LOADED)
  add_library(gns_kan_fortran STATIC EXCLUDE_FROM_ALL "${CMAKE_CURRENT_LIST_DIR}/src/gns_kan.f90")
  set_target_properties(gns_kan_fortran PROPERTIES
    POSITION_INDEPENDENT_CODE ON Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/gns_kan_modules")
  target_include_directories(gns_kan_fortran PUBLIC "${CMAKE_CURRENT_BINARY_DIR}/gns_kan_modules")
  target_link_libraries(gns_kan_fortran PUBLIC gns_kan_c)
  add_library(gns_kan::fortran ALIAS gns_kan_fortran)
endif()
