// Writes a tiny Llama into ./tiny, which follows each letter with the next one of the alphabet.
#include "models/tiny_model.h"

int main(void) {
    write_model(counting_weights(), "");
    return 0;
}
