# From the unpacked archive: cmake -S examples -B build -DCMAKE_PREFIX_PATH="$PWD" && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(vkattn_examples C)

find_package(vkattn 1 REQUIRED)

add_executable(chat chat.c)
target_link_libraries(chat PRIVATE vkattn::vkattn)

# Only an application that makes its own Vulkan calls needs Vulkan's headers.
find_package(Vulkan)
if(Vulkan_FOUND)
  enable_language(CXX)
  add_executable(attend attend.cpp)
  target_compile_features(attend PRIVATE cxx_std_17)
  target_link_libraries(attend PRIVATE vkattn::vkattn Vulkan::Vulkan)
endif()
