# macOS does not enforce RLIMIT_AS.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    foreach(name file_limits model_limits)
        wick_test(${name} wick-models test_${name}.c capped.c ../hub/scratch.c)
    endforeach()
    if(WICK_SANITIZE)
        set_source_files_properties(capped.c PROPERTIES COMPILE_DEFINITIONS SANITIZED)
    endif()
endif()
