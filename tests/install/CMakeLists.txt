# A sanitized library cannot be linked into the plain programs that this test builds.
if(NOT WICK_INSTALL OR WICK_SANITIZE OR CMAKE_CROSSCOMPILING)
    return()
endif()

include(GNUInstallDirs)
wick_test_program(write_model wick-models write_model.c ../models/tiny_model.c ../hub/scratch.c)
add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR}
                              ${PROJECT_VERSION})

# Never built here, but listed so that clang-tidy finds their flags.
add_library(outside-programs OBJECT EXCLUDE_FROM_ALL user/story.c user/tensors.c ../manual/last_error.c)
target_link_libraries(outside-programs PRIVATE wick-models)
