cmake_minimum_required(VERSION 3.18)
project(gns_kan_step CXX)

find_package(Torch REQUIRED)

add_executable(step step.cpp)
target_compile_features(step PRIVATE cxx_std_20)
target_link_libraries(step PRIVATE ${TORCH_LIBRARIES})
