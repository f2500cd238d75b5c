// All of Wick. The first group is libwick; the second is libwick-models.
#ifndef WICK_H
#define WICK_H

#include <wick/autograd.h>
#include <wick/base.h>
#include <wick/custom.h>
#include <wick/device.h>
#include <wick/distributed.h>
#include <wick/functional.h>
#include <wick/graph.h>
#include <wick/interop.h>
#include <wick/kv_cache.h>
#include <wick/layers.h>
#include <wick/loss.h>
#include <wick/ops.h>
#include <wick/optimizer.h>
#include <wick/quantize.h>
#include <wick/tensor.h>
#include <wick/trace.h>
#include <wick/views.h>

#include <wick/chat.h>
#include <wick/checkpoint.h>
#include <wick/encoder.h>
#include <wick/finetune.h>
#include <wick/generate.h>
#include <wick/gguf.h>
#include <wick/image.h>
#include <wick/model.h>
#include <wick/sampler.h>
#include <wick/save.h>
#include <wick/source.h>
#include <wick/tokenizer.h>
#include <wick/vision.h>
#include <wick/weights.h>

#endif
