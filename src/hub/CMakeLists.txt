# Only libcurl's headers are needed here: libcurl.c loads the library on the first download.
find_package(CURL REQUIRED)
target_include_directories(wick-models SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
target_link_libraries(wick-models PRIVATE ${CMAKE_DL_LIBS})
target_sources(wick-models PRIVATE cache.c digest.c download.c http.c libcurl.c paths.c repository.c
                                   settings.c source.c)
