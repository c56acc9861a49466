# The examples, and the C interface as a shared library for ctypes.
cmake_minimum_required(VERSION 3.18)
project(gns_kan_tests C CXX)

add_subdirectory(../../examples/cpp examples)
file(WRITE "${CMAKE_BINARY_DIR}/interface.c" "#include <gns_kan/gns_kan.h>\nconst char* (*kept)(void) = gns_kan_error;\n")
add_library(interface SHARED "${CMAKE_BINARY_DIR}/interface.c")
target_link_libraries(interface PRIVATE gns_kan::c)
