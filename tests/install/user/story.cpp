// The same in C++, with the text gathered by a callback.
#include <cstdio>
#include <memory>
#include <string>

#include <wick/wick.h>

template <typename Handle, typename Closer> static auto own(Handle *handle, Closer close) {
    return std::unique_ptr<Handle, Closer>(handle, close);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;

    std::string story;
    wk_generate_options options{};
    options.size = sizeof options;
    options.max_tokens = 5;
    options.on_token_context = &story;
    options.on_token = [](void *context, size_t, int32_t, const char *text, size_t length) {
        static_cast<std::string *>(context)->append(text, length);
        return true;
    };

    const auto source = own(wk_source_open(argv[1], nullptr), wk_source_close);
    const auto tokenizer = own(wk_tokenizer_open(source.get()), wk_tokenizer_close);
    const auto model = own(wk_model_open(source.get(), nullptr), wk_model_close);
    const auto text = own(wk_generate_text(model.get(), tokenizer.get(), argv[2], &options), wk_free);

    const wk_shape shape = WK_SHAPE(2, story.size());
    std::puts(text ? story.c_str() : wk_last_error());
    return !text || shape.rank != 2 || shape.sizes[1] != 5;
}
