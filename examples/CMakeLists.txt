find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
find_path(ATTNPOS_UTF8_INCLUDE utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
find_library(ATTNPOS_CSV_LIBRARY csv REQUIRED)
find_library(ATTNPOS_PCRE2_LIBRARY pcre2-8 REQUIRED)

option(ATTNPOS_IMAGES "Build the vit experiment, which needs libvips" OFF)
if(ATTNPOS_IMAGES OR ATTNPOS_BUILD_TESTS)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(ATTNPOS_VIPS REQUIRED IMPORTED_TARGET GLOBAL vips-cpp>=8.12)
endif()

# A run spends its time in the precompiled library, and a newcomer waits for this build. So even in a release, only what
# passes over every byte or pixel is optimised.
add_compile_options(-O0)
# Most of a file's build time is its headers' templates, so each target is compiled as one file.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_library(examples_ranks STATIC support/ranks.cpp)
target_include_directories(examples_ranks PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(examples_ranks PUBLIC attnpos_precompiled)
if(ATTNPOS_MPI)
  target_compile_definitions(examples_ranks PRIVATE ATTNPOS_EXAMPLES_WITH_MPI)
  target_link_libraries(examples_ranks PRIVATE attnpos::mpi)
endif()

add_library(examples_flags STATIC support/downloads.cpp support/errors.cpp support/files.cpp support/plugin.cpp
            common/flag_values.cpp common/flags.cpp common/migration.cpp common/python_source.cpp common/table.cpp common/results_table.cpp)
target_compile_definitions(examples_flags PUBLIC ATTNPOS_EXAMPLES_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
                           PRIVATE ATTNPOS_BUILD_FOLDER="${PROJECT_BINARY_DIR}")
target_link_libraries(examples_flags PUBLIC examples_ranks attnpos::io fmt::fmt
                      PRIVATE CLI11::CLI11 ${ATTNPOS_CSV_LIBRARY} ${CMAKE_DL_LIBS})

add_library(examples_text STATIC support/model_fingerprint.cpp support/text_file.cpp counting/programs.cpp language_model/corpus.cpp
            causal_embeddings/pairs.cpp causal_embeddings/records.cpp causal_embeddings/statistics.cpp
            tasks/generators.cpp tasks/puzzles.cpp common/intervals.cpp league/rate_search.cpp league/seed_mean.cpp)
target_compile_options(examples_text PRIVATE -Og) # it passes over every byte, and draws every example
target_include_directories(examples_text SYSTEM PRIVATE ${ATTNPOS_UTF8_INCLUDE})
target_link_libraries(examples_text PUBLIC examples_flags PRIVATE ZLIB::ZLIB ${ATTNPOS_CSV_LIBRARY})

function(attnpos_add_image_readers name)
  set(sources cifar class_folders datasets idx image_file preprocess)
  list(TRANSFORM sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/examples/vit/\\0.cpp")
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  target_link_libraries(${name} PUBLIC examples_flags PkgConfig::ATTNPOS_VIPS PRIVATE ZLIB::ZLIB ${ARGN})
endfunction()
if(TARGET PkgConfig::ATTNPOS_VIPS)
  attnpos_add_image_readers(examples_images)
  target_compile_options(examples_images PRIVATE -O1)
endif()

# The experiments for one backend, named NAME`suffix`.
function(attnpos_add_experiments suffix)
  add_library(examples_common${suffix} STATIC common/built_in_entries.cpp common/catalogue.cpp common/own_entries.cpp
              runner/decoders.cpp runner/study.cpp runner/study_folder.cpp runner/study_log.cpp runner/sweep.cpp
              runner/training.cpp runner/trials.cpp runner/workers.cpp)
  target_link_libraries(examples_common${suffix} PUBLIC examples_flags attnpos_kernels_float ${ARGN})
  # The library and these files share inline functions, and the linker keeps the first copy of each. Were that one from
  # here, the library's own loops would call unoptimised code.
  target_link_options(examples_common${suffix} INTERFACE $<TARGET_OBJECTS:attnpos_kernels_float_tape>)

  add_library(examples_synthetic${suffix} STATIC synthetic/harness.cpp counting/experiment.cpp language_model/text.cpp)
  target_link_libraries(examples_synthetic${suffix} PUBLIC examples_common${suffix} examples_text)
  foreach(name counting custom_encoding flip-flop selective-copy)
    string(REPLACE - _ folder ${name})
    add_executable(${name}${suffix} ${folder}/main.cpp)
    target_link_libraries(${name}${suffix} PRIVATE examples_synthetic${suffix})
  endforeach()
  target_link_libraries(custom_encoding${suffix} PRIVATE attnpos_kernels_double)

  add_executable(task${suffix} tasks/main.cpp)
  add_executable(league${suffix} league/disciplines.cpp league/field.cpp league/findings.cpp league/main.cpp
                 league/pictures.cpp league/standings.cpp)
  add_executable(language-model${suffix} language_model/main.cpp)
  foreach(name task league language-model)
    target_link_libraries(${name}${suffix} PRIVATE examples_synthetic${suffix})
  endforeach()

  if(TARGET examples_images)
    add_executable(vit${suffix} vit/main.cpp)
    target_compile_options(vit${suffix} PRIVATE -O1) # it cuts every image into patches
    target_link_libraries(vit${suffix} PRIVATE examples_common${suffix} examples_images)
  endif()

  add_library(examples_pretrained${suffix} STATIC pretrained/commands.cpp pretrained/model.cpp)
  target_compile_options(examples_pretrained${suffix} PRIVATE -Og) # it parses a vocabulary and converts weights
  target_link_libraries(examples_pretrained${suffix} PUBLIC examples_common${suffix} examples_text PRIVATE CLI11::CLI11)
  add_executable(gpt2${suffix} gpt2/main.cpp)
  add_executable(pretrained${suffix} pretrained/main.cpp pretrained/retrofit.cpp pretrained/stretch.cpp pretrained/subject.cpp)
  foreach(name gpt2 pretrained)
    target_link_libraries(${name}${suffix} PRIVATE examples_pretrained${suffix})
  endforeach()

  set(stages main data train_encoder train_arm paired compare_losses compare_causal_text compare_attention)
  list(TRANSFORM stages REPLACE ".+" "causal_embeddings/\\0.cpp")
  add_executable(causal-embeddings${suffix} ${stages})
  target_compile_options(causal-embeddings${suffix} PRIVATE -Og) # it ranks every logit
  target_link_libraries(causal-embeddings${suffix} PRIVATE examples_common${suffix} examples_text)
endfunction()

attnpos_add_experiments("")
if(ATTNPOS_CUDA)
  attnpos_add_experiments(-cuda attnpos_on_cuda_float)
  target_compile_definitions(examples_common-cuda PUBLIC ATTNPOS_EXAMPLES_ON_CUDA ATTNPOS_PRECOMPILED_CUDA)
  # These reach the backend only through code that the others compile.
  set_target_properties(flip-flop-cuda selective-copy-cuda task-cuda league-cuda language-model-cuda pretrained-cuda
                        PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

include(support/Plugins.cmake)

add_executable(score_patterns score_patterns/main.cpp)
target_link_libraries(score_patterns PRIVATE examples_common)

add_executable(own_model own_model/main.cpp)
target_link_libraries(own_model PRIVATE attnpos::io attnpos_warnings attnpos_kernels_float)

add_executable(own_memory kernel/own_memory.cpp)
target_compile_options(own_memory PRIVATE -O2)
target_link_libraries(own_memory PRIVATE attnpos_kernels_float attnpos_warnings)
