# find_package(gns_kan) gives three targets. The project must enable CXX, also for the last two.
#   gns_kan::simulator  the C++ header
#   gns_kan::c          the C interface, compiled in your build if you link it
#   gns_kan::fortran    the module gns_kan, if the project enables Fortran
include(CMakeFindDependencyMacro)
find_dependency(Torch)
if(TARGET gns_kan::simulator)
  return()
endif()

add_library(gns_kan::simulator INTERFACE IMPORTED GLOBAL)
target_include_directories(gns_kan::simulator INTERFACE "${CMAKE_CURRENT_LIST_DIR}/include")
target_compile_features(gns_kan::simulator INTERFACE cxx_std_20)
target_link_libraries(gns_kan::simulator INTERFACE ${TORCH_LIBRARIES})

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
