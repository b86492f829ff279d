find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ATTNPOS_STB_LIBRARY stb REQUIRED)
find_library(ATTNPOS_CSV_LIBRARY csv REQUIRED)
find_library(ATTNPOS_PCRE2_LIBRARY pcre2-8 REQUIRED)

# The time goes into the precompiled kernels, so the rest is optimised only as far as it compiles quickly.
add_compile_options(-Og)
# Most of a file's build time is its headers' templates, so each target is compiled as one file.
set(CMAKE_UNITY_BUILD ON)

add_library(examples_flags STATIC common/downloads.cpp common/errors.cpp common/files.cpp common/flags.cpp
            common/ranks.cpp)
target_include_directories(examples_flags PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(examples_flags PRIVATE ATTNPOS_EXAMPLES_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(examples_flags PRIVATE -O0)
target_link_libraries(examples_flags PUBLIC attnpos::io attnpos_warnings fmt::fmt PRIVATE CLI11::CLI11)

if(ATTNPOS_MPI)
  target_compile_definitions(examples_flags PRIVATE ATTNPOS_EXAMPLES_WITH_MPI)
  target_link_libraries(examples_flags PRIVATE attnpos::mpi)
endif()

add_library(examples_text STATIC common/text_file.cpp counting/programs.cpp language_model/corpus.cpp
            causal_embeddings/pairs.cpp causal_embeddings/records.cpp causal_embeddings/statistics.cpp)
target_link_libraries(examples_text PUBLIC examples_flags PRIVATE ZLIB::ZLIB ${ATTNPOS_CSV_LIBRARY})

add_library(examples_images STATIC vit/cifar.cpp vit/class_folders.cpp vit/datasets.cpp vit/idx.cpp)
target_link_libraries(examples_images PUBLIC examples_flags attnpos_cpu_kernels PRIVATE ZLIB::ZLIB ${ATTNPOS_STB_LIBRARY})

# The experiments for one backend, named NAME`suffix`.
function(attnpos_add_experiments suffix)
  add_library(examples_common${suffix} STATIC common/catalogue.cpp common/decoders.cpp common/study.cpp
              common/table.cpp common/training.cpp)
  target_link_libraries(examples_common${suffix} PUBLIC examples_flags attnpos_cpu_kernels ${ARGN})

  add_library(examples_synthetic${suffix} STATIC synthetic/harness.cpp counting/experiment.cpp)
  target_link_libraries(examples_synthetic${suffix} PUBLIC examples_common${suffix} examples_text)
  foreach(name counting custom_encoding flip-flop selective-copy)
    string(REPLACE - _ folder ${name})
    add_executable(${name}${suffix} ${folder}/main.cpp)
    target_link_libraries(${name}${suffix} PRIVATE examples_synthetic${suffix})
  endforeach()

  add_executable(language-model${suffix} language_model/main.cpp)
  target_link_libraries(language-model${suffix} PRIVATE examples_common${suffix} examples_text)

  add_executable(vit${suffix} vit/main.cpp)
  target_compile_options(vit${suffix} PRIVATE -O1) # it prepares every pixel of every batch
  target_link_libraries(vit${suffix} PRIVATE examples_common${suffix} examples_images)

  add_executable(gpt2${suffix} gpt2/main.cpp)
  target_link_libraries(gpt2${suffix} PRIVATE examples_common${suffix} examples_text CLI11::CLI11)

  set(stages main data train_encoder train_arm compare_losses compare_attention)
  list(TRANSFORM stages REPLACE ".+" "causal_embeddings/\\0.cpp")
  add_executable(causal-embeddings${suffix} ${stages})
  target_link_libraries(causal-embeddings${suffix} PRIVATE examples_common${suffix} examples_text)
endfunction()

attnpos_add_experiments("")
if(ATTNPOS_CUDA)
  attnpos_add_experiments(-cuda attnpos_cuda_kernels)
  target_compile_definitions(examples_common-cuda PUBLIC ATTNPOS_EXAMPLES_ON_CUDA)
endif()

add_executable(score_patterns score_patterns/main.cpp)
target_link_libraries(score_patterns PRIVATE examples_common)
