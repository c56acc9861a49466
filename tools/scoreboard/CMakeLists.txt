cmake_minimum_required(VERSION 3.18)
project(gns_kan_scoreboard CXX)
set(CMAKE_BUILD_TYPE Release)

find_package(gns_kan REQUIRED)
add_executable(time_steps time_steps.cpp)
target_link_libraries(time_steps PRIVATE gns_kan::simulator)
