// The simulated devices' side of a sweep.
#include "faults/run.h"

#ifdef HAS_METAL_SIM
#include "sim/sim.h"
#endif
#ifdef HAS_FAKE_CUDA
#include "gpu/fake_cuda.h"
#endif

__attribute__((unused)) static bool device_refuses(bool is_allocation) {
    return fault_is_due(is_allocation ? DEVICE_MEMORY : COMMAND);
}

void connect_devices(void) {
#ifdef HAS_METAL_SIM
    wk_sim_set_refusals(device_refuses);
#endif
#ifdef HAS_FAKE_CUDA
    fake_cuda.refuses = device_refuses;
    fake_cuda.reads_zeros = true;
#endif
}

int refused_work(void) {
#ifdef HAS_FAKE_CUDA
    return fake_cuda.refused_work;
#else
    return 0;
#endif
}

static int64_t heap_blocks(void) {
#ifdef HAS_METAL_SIM
    return live_blocks() - wk_sim_read_counters().blocks_of_the_dead;
#else
    return live_blocks();
#endif
}

static int64_t device_objects(void) {
    int64_t count = 0;
#ifdef HAS_METAL_SIM
    count += wk_sim_read_counters().live_objects;
#endif
#ifdef HAS_FAKE_CUDA
    count += (int64_t)fake_cuda.allocated + fake_cuda.live_graphs + fake_cuda.live_events + fake_cuda.context_depth;
#endif
    return count;
}

holdings count_holdings(void) {
    wk_device *both[] = {wk_device_open("cpu"), wk_device_open(device_name)};
    int64_t used = 0;
    for (size_t i = 0; i < COUNT(both); i++) {
        wk_synchronize(both[i]);
        wk_empty_cache(both[i]);
        used += (int64_t)wk_device_memory(both[i], WK_MEMORY_USED);
    }

    return (holdings){{[HEAP_BLOCKS] = heap_blocks(),
                       [MAPPED_PAGES] = mapped_pages(),
                       [DESCRIPTORS] = open_descriptors(),
                       [TENSOR_BYTES] = used,
                       [DEVICE_OBJECTS] = device_objects()}};
}
