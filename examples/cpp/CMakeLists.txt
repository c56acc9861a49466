cmake_minimum_required(VERSION 3.18)
project(gns_kan_examples C CXX)

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
endif()

find_package(gns_kan REQUIRED)

add_executable(rollout rollout.cpp)
target_link_libraries(rollout PRIVATE gns_kan::simulator)

add_executable(hybrid hybrid.cpp)
target_link_libraries(hybrid PRIVATE gns_kan::simulator)

add_executable(column_c column.c)
target_link_libraries(column_c PRIVATE gns_kan::c)

if(CMAKE_Fortran_COMPILER)
  add_executable(column_fortran column.f90)
  target_link_libraries(column_fortran PRIVATE gns_kan::fortran)
endif()
