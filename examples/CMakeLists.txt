find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ATTNPOS_STB_LIBRARY stb REQUIRED)

# The time goes into the precompiled kernels, so the rest is optimised only as far as it compiles quickly.
add_compile_options(-O1)

add_library(examples_flags STATIC common/files.cpp common/flags.cpp)
target_include_directories(examples_flags PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(examples_flags PRIVATE ATTNPOS_EXAMPLES_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(examples_flags PRIVATE -O0)
target_link_libraries(examples_flags PUBLIC attnpos::io attnpos_warnings fmt::fmt PRIVATE CLI11::CLI11)

add_library(examples_programs STATIC counting/programs.cpp)
target_link_libraries(examples_programs PUBLIC examples_flags)

add_library(examples_images STATIC vit/cifar.cpp vit/class_folders.cpp vit/datasets.cpp vit/idx.cpp)
target_link_libraries(examples_images PUBLIC examples_flags attnpos_cpu_kernels PRIVATE ZLIB::ZLIB ${ATTNPOS_STB_LIBRARY})

# The experiments for one backend, named NAME`suffix`.
function(attnpos_add_experiments suffix)
  add_library(examples_common${suffix} STATIC common/catalogue.cpp common/study.cpp common/table.cpp common/training.cpp)
  target_link_libraries(examples_common${suffix} PUBLIC examples_flags attnpos_cpu_kernels ${ARGN})

  add_library(examples_counting${suffix} STATIC counting/experiment.cpp)
  target_link_libraries(examples_counting${suffix} PUBLIC examples_common${suffix} examples_programs)
  foreach(name counting custom_encoding)
    add_executable(${name}${suffix} ${name}/main.cpp)
    target_link_libraries(${name}${suffix} PRIVATE examples_counting${suffix})
  endforeach()

  add_executable(vit${suffix} vit/main.cpp)
  target_link_libraries(vit${suffix} PRIVATE examples_common${suffix} examples_images)
endfunction()

attnpos_add_experiments("")
if(ATTNPOS_CUDA)
  attnpos_add_experiments(-cuda attnpos_cuda_kernels)
  target_compile_definitions(examples_common-cuda PUBLIC ATTNPOS_EXAMPLES_ON_CUDA)
endif()

add_executable(score_patterns score_patterns/main.cpp)
target_link_libraries(score_patterns PRIVATE examples_common)
