target_sources(wick PRIVATE
    capture.c custom.c device.c dtype.c error.c fuse.c graph.c lines.c op_table.c plan.c pool.c scope.c storage.c tensor.c
    view.c)
target_sources(wick PRIVATE
    trace/calls.c trace/cost.c trace/describe.c trace/file.c trace/metal_capture.c trace/spans.c trace/table.c
    trace/trace.c)
target_sources(wick PRIVATE chain.c convert.c fuse_chains.c limits.c lives.c routine.c)
