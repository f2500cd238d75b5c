pkg_check_modules(JSON_C REQUIRED IMPORTED_TARGET GLOBAL json-c>=0.15)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
target_link_libraries(wick-models PRIVATE PkgConfig::JSON_C PkgConfig::UTF8PROC)

# Only libzip's headers are needed here: libzip.c loads the library for the first .npz file.
pkg_check_modules(LIBZIP REQUIRED libzip>=1.6)
target_include_directories(wick-models SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIRS})
target_link_libraries(wick-models PRIVATE ${CMAKE_DL_LIBS})

target_sources(wick-models PRIVATE json.c libzip.c read_file.c)
target_sources(wick-models PRIVATE load_tensor.c npy.c npz.c safetensors.c weights.c weights_file.c weights_open.c)
target_sources(wick-models PRIVATE gguf_build.c gguf_header.c gguf_source.c gguf_tensors.c)
target_sources(wick-models PRIVATE llama2c.c llama2c_tokenizer.c)
target_sources(wick-models PRIVATE checkpoint.c draft.c npz_write.c safetensors_write.c save.c)
