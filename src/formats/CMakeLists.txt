pkg_check_modules(JSON_C REQUIRED IMPORTED_TARGET GLOBAL json-c>=0.15)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
target_link_libraries(wick-models PRIVATE PkgConfig::JSON_C PkgConfig::UTF8PROC)
target_sources(wick-models PRIVATE json.c read_file.c)
