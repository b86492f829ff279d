# Only attnpos/io/tokenizer.hpp needs PCRE2, so attnpos::io serves without it.
function(attnpos_link_pcre2 target)
  find_library(ATTNPOS_PCRE2_LIBRARY pcre2-8)
  find_path(ATTNPOS_PCRE2_INCLUDE pcre2.h)
  if(ATTNPOS_PCRE2_LIBRARY AND ATTNPOS_PCRE2_INCLUDE)
    target_link_libraries(${target} INTERFACE ${ATTNPOS_PCRE2_LIBRARY})
    target_include_directories(${target} SYSTEM INTERFACE ${ATTNPOS_PCRE2_INCLUDE})
  endif()
endfunction()
