# The program stands in for glibc's allocator, which of the sanitizers only ASan and UBSan allow.
include(CheckSymbolExists)
check_symbol_exists(__GLIBC__ features.h WICK_HAS_GLIBC)
if(NOT WICK_HAS_GLIBC OR WICK_SANITIZE MATCHES "thread|memory|fuzzer")
    add_test(NAME faults COMMAND ${CMAKE_COMMAND} -E echo "Skipped: needs glibc's allocator")
    set_tests_properties(faults PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
    return()
endif()

set(stand_ins allocator.c files.c json_c.c trigger.c)
set_source_files_properties(${stand_ins} PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-fno-builtin;-fvisibility=default")
wick_test_program(faults "wick-models;PkgConfig::WICK_JSON_C;${CMAKE_DL_LIBS}" ${stand_ins}
                  devices.c helpers.c inputs.c main.c run.c sweep.c generating.c loading.c saving.c training.c
                  ../hub/mock_hub.c ../hub/scratch.c ../models/reference_llama.c ../models/tiny_model.c)
target_compile_definitions(test_faults PRIVATE TESTS="${PROJECT_SOURCE_DIR}/tests/")
target_compile_options(test_faults PRIVATE -O1)

if(WICK_SANITIZE)
    set(runs 8)
else()
    set(runs 20)
endif()
add_test(NAME faults.cpu COMMAND test_faults cpu ${runs})

if(TARGET fake-cuda)
    # The driver looks for each release's name in turn, and finds the one that is loaded already.
    add_library(fake-nvrtc SHARED fake_nvrtc.c)
    target_include_directories(fake-nvrtc PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
    target_include_directories(fake-nvrtc SYSTEM PRIVATE ${WICK_CUDA_INCLUDE})
    file(STRINGS ${WICK_CUDA_INCLUDE}/cuda.h release REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9][0-9]" release "${release}")
    set_target_properties(fake-nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION ${release} C_VISIBILITY_PRESET default
                                                LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_link_options(test_faults PRIVATE LINKER:--no-as-needed)
    target_link_libraries(test_faults PRIVATE fake-cuda fake-nvrtc)
    target_compile_definitions(test_faults PRIVATE HAS_FAKE_CUDA)
    math(EXPR runs "${runs} / 2")
    add_test(NAME faults.cuda COMMAND test_faults cuda ${runs})
endif()

if(TARGET wick-metal-sim)
    target_link_libraries(test_faults PRIVATE wick-metal-sim)
    target_compile_definitions(test_faults PRIVATE HAS_METAL_SIM)

    # Under sanitizers every kernel is compiled anew, and the stand-in for CUDA takes the GPU layer through them.
    if(NOT WICK_SANITIZE)
        set(short_ones "@(model|graph|generate text|train: gradients|save a checkpoint|save a trace|first*), *")
        wick_simulated_test(faults.metal-sim COMMAND $<TARGET_FILE:test_faults> metal-sim 4 "${short_ones}")
    endif()
endif()
