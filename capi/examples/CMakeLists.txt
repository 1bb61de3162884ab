# From the unpacked archive: cmake -S examples -B build -DCMAKE_PREFIX_PATH="$PWD" && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(vkattn_examples C CXX)

find_package(vkattn 1 REQUIRED)
find_package(Vulkan REQUIRED)

add_executable(attend attend.cpp)
target_compile_features(attend PRIVATE cxx_std_17)
target_link_libraries(attend PRIVATE vkattn::vkattn Vulkan::Vulkan)

add_executable(chat chat.c)
target_link_libraries(chat PRIVATE vkattn::vkattn)
